"""The routes of the pages for versions. They lie under a project's address."""

from django.urls import path

from curation.versions import views

urlpatterns = [
    path("sets/<str:set_id>/samples/", views.sample_list, name="as-it-was"),
    path("sets/<str:set_id>/samples/<int:row>/", views.sample_page, name="version-sample"),
    path("sets/<str:set_id>/samples/<int:row>/picture", views.sample_picture, name="version-picture"),
    path("sets/<str:set_id>/changes/", views.changes, name="changes"),
    path("sets/<str:set_id>/verify/", views.verify, name="verify"),
]
