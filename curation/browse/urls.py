from django.urls import include, path

from curation.browse import explore, pages, sets

_project_pages = [
    path("", explore.explore, name="explore"),
    path("assets/<str:asset_id>/thumbnail", explore.asset_thumbnail, name="thumbnail"),
    path("assets/<str:asset_id>/original", explore.asset_original, name="original"),
    path("sets/", sets.set_list, name="sets"),
    path("save-set/", sets.save_set, name="save-set"),
    path("sets/<str:set_id>/", sets.set_page, name="set"),
    path("sets/<str:set_id>/pack/", sets.pack_set, name="pack-set"),
]

urlpatterns = [path("", pages.home, name="home"), path("projects/<str:project>/", include(_project_pages))]
