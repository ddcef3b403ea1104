"""The routes of the pages for exports. They lie under a project's address."""

from django.urls import path

from curation.exports import views

urlpatterns = [
    path("export/", views.export_selection, name="export"),
    path("storage/delete-exports/", views.delete_archives, name="delete-exports"),
    path("sets/<str:set_id>/export-dialog/", views.export_set_dialog, name="export-set-dialog"),
    path("sets/<str:set_id>/export/", views.export_set, name="export-set"),
    path("jobs/<int:job_id>/parts/<int:number>", views.download_part, name="download-part"),
]
