"""The routes of the trash and of the dialogs that delete. They lie under a project's address."""

from django.urls import path

from curation.trash import views

urlpatterns = [
    path("trash/", views.trash_page, name="trash"),
    path("trash/restore-all/", views.restore_all, name="restore-all"),
    path("trash/empty-dialog/", views.empty_dialog, name="empty-trash-dialog"),
    path("trash/empty/", views.empty_trash, name="empty-trash"),
    path("trash/assets/<str:asset_id>/restore/", views.restore_asset, name="restore-asset"),
    path("trash/label-sources/<int:deletion_id>/restore/", views.restore_label_source, name="restore-label-source"),
    path("trash/schemas/<int:deletion_id>/restore/", views.restore_schema, name="restore-schema"),
    path("delete-assets/", views.delete_assets, name="delete-assets"),
    path("sets/<str:set_id>/delete-dialog/", views.set_dialog, name="delete-set-dialog"),
    path("sets/<str:set_id>/delete-version-dialog/", views.version_dialog, name="delete-version-dialog"),
    path("sets/<str:set_id>/delete-version/", views.delete_version, name="delete-version"),
    path("delete-label-source-dialog/", views.label_source_dialog, name="delete-label-source-dialog"),
    path("delete-label-source/", views.delete_label_source, name="delete-label-source"),
    path("delete-schema-dialog/", views.schema_dialog, name="delete-schema-dialog"),
    path("data/sources/<int:source_id>/delete-dialog/", views.source_dialog, name="delete-source-dialog"),
    path("data/sources/<int:source_id>/delete/", views.delete_source, name="delete-source"),
    path("delete-dialog/", views.project_dialog, name="delete-project-dialog"),
    path("delete/", views.delete_project, name="delete-project"),
]
