"""The routes of the pages for edits. They lie under a project's address."""

from django.urls import path

from curation.editing import object_views, viewer_views, views

_ANNOTATION = "assets/<str:asset_id>/objects/<str:annotation_id>"
urlpatterns = [
    path("classes/", views.class_list_page, name="classes"),
    path("classes/rename-dialog/", views.rename_classes_dialog, name="rename-classes-dialog"),
    path("classes/rename/", views.rename_classes, name="rename-classes"),
    path("tag/", views.tag, name="tag"),
    path("set-field/", views.set_field, name="set-field"),
    path("objects/relabel/", object_views.relabel_objects, name="relabel-objects"),
    path("objects/tag/", object_views.tag_objects, name="tag-objects"),
    path("objects/set-attribute/", object_views.set_attribute, name="set-attribute"),
    path("objects/delete/", object_views.delete_objects, name="delete-objects"),
    path("assets/<str:asset_id>/tags/", views.edit_tags, name="edit-tags"),
    path("assets/<str:asset_id>/field/", views.edit_field, name="edit-field"),
    path("suggestions/", viewer_views.suggestions, name="suggestions"),
    path("assets/<str:asset_id>/objects/", viewer_views.annotation_list, name="annotations"),
    path("assets/<str:asset_id>/add-object/", viewer_views.add_annotation, name="add-annotation"),
    path("assets/<str:asset_id>/restore-object/", viewer_views.restore_annotation, name="restore-annotation"),
    path(f"{_ANNOTATION}/accept/", viewer_views.accept_prediction, name="accept-prediction"),
    path(f"{_ANNOTATION}/change/", viewer_views.change_annotation, name="change-annotation"),
    path(f"{_ANNOTATION}/delete/", viewer_views.delete_annotation, name="delete-annotation"),
    path(f"{_ANNOTATION}/edit/", viewer_views.edit_annotation, name="edit-annotation"),
]
