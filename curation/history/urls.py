"""The routes of the history's pages. They lie under a project's address."""

from django.urls import path

from curation.history import views

urlpatterns = [
    path("activity/", views.activity, name="activity"),
    path("activity/undo/", views.undo_latest, name="undo-latest"),
    path("activity/<int:change_id>/", views.change_page, name="change"),
    path("activity/<int:change_id>/explore/", views.explore_change, name="explore-change"),
    path("activity/<int:change_id>/outcome/", views.undo_outcome, name="undo-outcome"),
    path("activity/<int:change_id>/undo/", views.undo_change, name="undo-change"),
    path("assets/<str:asset_id>/history/", views.asset_history, name="asset-history"),
    path("sets/<str:set_id>/restore-labels/", views.restore_labels, name="restore-labels"),
]
