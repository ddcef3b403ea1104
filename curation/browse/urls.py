"""The routes of the pages for the grid and the viewer. They lie under a project's address."""

from django.urls import path

from curation.browse import saved_views, selection_views, views
from curation.browse.views import annotation_details, signed_thumbnail, viewer_page

server_urlpatterns = [path("thumbnails/<str:grant>", signed_thumbnail, name="signed-thumbnail")]
urlpatterns = [
    path("", views.explore, name="explore"),
    path("facets/", views.facets, name="facets"),
    path("facet/", views.facet_values, name="facet"),
    path("fields/", views.field_picker, name="fields"),
    path("complete/", views.completions, name="complete"),
    path("panel/", views.panel_content, name="panel"),
    path("neighbour/", views.neighbour, name="neighbour"),
    path("views/", saved_views.list_views, name="saved-views"),
    path("views/save/", saved_views.save_view, name="save-view"),
    path("views/<int:view_id>/", saved_views.open_view, name="saved-view"),
    path("views/<int:view_id>/rename/", saved_views.rename_view, name="rename-view"),
    path("views/<int:view_id>/delete/", saved_views.delete_view, name="delete-view"),
    path("dialogs/<slug:action>/", views.action_dialog, name="action"),
    path("selection/", selection_views.selection_status, name="selection-status"),
    path("selection/query/", selection_views.selection_as_query, name="selection-query"),
    path("assets/<str:asset_id>/", viewer_page, name="viewer"),
    path("assets/<str:asset_id>/thumbnail", views.thumbnail, name="thumbnail"),
    path("assets/<str:asset_id>/picture", views.picture, name="picture"),
    path("assets/<str:asset_id>/points", views.points, name="points"),
    path("assets/<str:asset_id>/original", views.original, name="original"),
    path("assets/<str:asset_id>/timeline/", views.timeline, name="timeline"),
    path("assets/<str:asset_id>/playable/", views.playable, name="playable"),
    path("assets/<str:asset_id>/objects/<str:annotation_id>/", annotation_details, name="annotation"),
    path("assets/<str:asset_id>/objects/<str:annotation_id>/crop", views.crop, name="crop"),
]
