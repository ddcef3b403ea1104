from django.urls import URLPattern, URLResolver, include, path

from curation.browse import actions, explore, history, jobs, media, pages, set_tools, sets, sources, versions, viewer
from curation.browse.thumbnail_links import signed_thumbnail

_of_asset = [
    path("", viewer.viewer, name="viewer"),
    path("thumbnail", media.thumbnail, name="thumbnail"),
    path("picture", media.picture, name="picture"),
    path("points", media.points, name="points"),
    path("original", media.original, name="original"),
    path("playable/", media.playable, name="playable"),
    path("tags/", viewer.edit_tags, name="edit-tags"),
    path("field/", viewer.edit_field, name="edit-field"),
    path("restore-object/", viewer.restore_annotation, name="restore-annotation"),
    path("objects/<str:annotation_id>/", viewer.annotation_details, name="annotation"),
    path("objects/<str:annotation_id>/edit/", viewer.edit_annotation, name="edit-annotation"),
    path("objects/<str:annotation_id>/crop", media.crop, name="crop"),
]
_of_set = [
    path("", sets.set_page, name="set"),
    path("size/", sets.set_size, name="set-size"),
    path("rename/", sets.rename_set, name="rename-set"),
    path("query/", sets.change_query, name="change-query"),
    path("lock/", sets.lock_set, name="lock-set"),
    path("delete/", sets.delete_set, name="delete-set"),
    path("restore/", sets.restore_set, name="restore-set"),
    path("pack/", versions.pack, name="pack-set"),
    path("details/", versions.version_details, name="version"),
    path("export-dialog/", versions.export_dialog, name="export-set-dialog"),
    path("export/", versions.export, name="export-set"),
    path("tools/<slug:tool>/", set_tools.tool_dialog, name="set-tool"),
    path("split/", set_tools.split, name="split-set"),
    path("sample/", set_tools.sample, name="sample-set"),
    path("combine/", set_tools.combine, name="combine-sets"),
    path("leaks/", set_tools.find_leaks, name="find-leaks"),
    path("samples/", history.as_it_was, name="as-it-was"),
    path("samples/<int:row>/", history.sample_page, name="version-sample"),
    path("samples/<int:row>/picture", history.sample_picture, name="version-picture"),
    path("changes/", history.changes, name="changes"),
    path("verify/", history.verify, name="verify"),
    path("evict/", history.evict, name="evict"),
]
_of_job = [
    path("", jobs.job_page, name="job"),
    path("cancel/", jobs.cancel_job, name="cancel-job"),
    path("retry/", jobs.retry_job, name="retry-job"),
    path("import/", sources.confirm_import, name="confirm-import"),
    path("parts/<int:number>", jobs.download_part, name="download-part"),
]
_of_project: list[URLPattern | URLResolver] = [
    path("", explore.explore, name="explore"),
    path("facets/", explore.facets, name="facets"),
    path("facet/", explore.facet_values, name="facet"),
    path("fields/", explore.field_picker, name="fields"),
    path("complete/", explore.completions, name="complete"),
    path("dialogs/<slug:action>/", actions.action_dialog, name="action"),
    path("save-set/", actions.save_set, name="save-set"),
    path("add-to-set/", actions.add_to_set, name="add-to-set"),
    path("remove-from-set/", actions.remove_from_set, name="remove-from-set"),
    path("tag/", actions.tag, name="tag"),
    path("set-field/", actions.set_field, name="set-field"),
    path("export/", actions.export, name="export"),
    path("assets/<str:asset_id>/", include(_of_asset)),
    path("sets/", sets.set_list, name="sets"),
    path("sets/<str:set_id>/", include(_of_set)),
    path("", include("curation.browse.insight.urls")),
    path("labeling/", include("curation.browse.labeling.urls")),
    path("jobs/", jobs.job_list, name="jobs"),
    path("jobs/<int:job_id>/", include(_of_job)),
    path("data/", sources.data_page, name="data"),
    path("data/test/", sources.test_source, name="test-source"),
    path("data/index/", sources.index_source, name="index-source"),
    path("data/upload/", sources.upload, name="upload"),
    path("data/schedules/<int:schedule_id>/end/", sources.end_schedule, name="end-schedule"),
]

urlpatterns = [
    path("", pages.home, name="home"),
    path("thumbnails/<str:grant>", signed_thumbnail, name="signed-thumbnail"),
    path("projects/<str:project>/", include(_of_project)),
]
