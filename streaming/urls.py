"""The routes of the pages for packs. They lie under a project's address."""

from django.urls import path

from streaming import views

urlpatterns = [
    path("sets/<str:set_id>/pack/", views.pack, name="pack-set"),
    path("sets/<str:set_id>/details/", views.version_details, name="version"),
    path("sets/<str:set_id>/evict/", views.evict, name="evict"),
]
