"""The routes of the pages for splits, samples, combinations and leak reports. They lie under a project's address."""

from django.urls import path

from curation.splits import views

urlpatterns = [
    path("sets/<str:set_id>/tools/<slug:tool>/", views.tool_dialog, name="set-tool"),
    path("sets/<str:set_id>/split/", views.split_set, name="split-set"),
    path("sets/<str:set_id>/sample/", views.sample_set, name="sample-set"),
    path("sets/<str:set_id>/combine/", views.combine_sets, name="combine-sets"),
    path("sets/<str:set_id>/leaks/", views.find_leaks, name="find-leaks"),
]
