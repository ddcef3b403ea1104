"""The routes of the pages for runs and for predicting. They lie under a project's address."""

from django.urls import path

from curation.runs import views

urlpatterns = [
    path("runs/", views.run_list, name="runs"),
    path("runs/section/", views.runs_section, name="runs-section"),
    path("runs/<int:run_id>/", views.run_page, name="run"),
    path("runs/<int:run_id>/delete/", views.delete_run, name="delete-run"),
    path("runs/<int:run_id>/loaders/<int:loader_id>/purpose/", views.set_purpose, name="set-loader-purpose"),
    path("runs/<int:run_id>/inputs/<int:input_id>/", views.explore_input, name="explore-run-input"),
    path("predict-dialog/", views.predict_dialog, name="predict-dialog"),
    path("predict/", views.predict, name="predict"),
]
