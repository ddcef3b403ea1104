"""The routes of the pages for sources, indexing and imports. They lie under a project's address."""

from django.urls import path

from curation.indexing import conflict_views, frame_views, views

urlpatterns = [
    path("data/", views.data_page, name="data"),
    path("data/test/", views.test_source, name="test-source"),
    path("data/browse/", views.browse_folder, name="browse-folder"),
    path("data/add-files/", views.add_files, name="add-files"),
    path("extract-frames/", frame_views.extract_frames, name="extract-frames"),
    path("data/index/", views.index_source, name="index-source"),
    path("data/sources/<int:source_id>/keys/", views.login_dialog, name="source-keys"),
    path("conflicts/", conflict_views.conflict_list, name="conflicts"),
    path("conflicts/settle/", conflict_views.settle_all, name="settle-conflicts"),
    path("conflicts/<int:conflict_id>/settle/", conflict_views.settle_one, name="settle-conflict"),
    path("data/keys/", views.save_login, name="save-source-keys"),
    path("label-sources/", views.label_source_list, name="label-sources"),
    path("label-sources/kind/", views.change_label_source_kind, name="change-label-source-kind"),
    path("data/upload/", views.upload, name="upload"),
    path("data/schedules/<int:schedule_id>/end/", views.end_schedule, name="end-schedule"),
    path("jobs/<int:job_id>/import/", views.confirm_import, name="confirm-import"),
    path("jobs/<int:job_id>/as-metadata/", views.preview_as_metadata, name="preview-as-metadata"),
]
