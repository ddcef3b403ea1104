"""The routes of the pages for sets. They lie under a project's address."""

from django.urls import path

from curation.sets import views

urlpatterns = [
    path("sets/", views.set_list, name="sets"),
    path("save-set/", views.save_set, name="save-set"),
    path("add-to-set/", views.add_to_set, name="add-to-set"),
    path("remove-from-set/", views.remove_from_set, name="remove-from-set"),
    path("sets/<str:set_id>/", views.set_page, name="set"),
    path("sets/<str:set_id>/size/", views.set_size, name="set-size"),
    path("sets/<str:set_id>/rename/", views.rename_set, name="rename-set"),
    path("sets/<str:set_id>/query/", views.change_query, name="change-query"),
    path("sets/<str:set_id>/lock/", views.lock_set, name="lock-set"),
    path("sets/<str:set_id>/delete/", views.delete_set, name="delete-set"),
    path("sets/<str:set_id>/restore/", views.restore_set, name="restore-set"),
]
