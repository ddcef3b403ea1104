"""The routes of the pages for packs and storage. Those in `urlpatterns` lie under a project's address."""

from django.urls import path

from streaming import views

urlpatterns = [
    path("sets/<str:set_id>/pack/", views.pack, name="pack-set"),
    path("sets/<str:set_id>/details/", views.version_details, name="version"),
    path("sets/<str:set_id>/evict/", views.evict, name="evict"),
    path("storage/", views.storage_page, name="storage"),
    path("storage/quota/", views.change_quota, name="set-quota"),
    path("storage/free/", views.free_storage, name="free-storage"),
]
server_urlpatterns = [path("shards/<str:grant>/<str:name>", views.granted_shards, name="granted-shards")]
