"""The routes of the Models page, and of evaluations' pages. They lie under a project's `models/`."""

from django.urls import include, path

from curation.evaluation import report_views, review_views, views

_of_one_evaluation = [
    path("", report_views.evaluation_page, name="evaluation"),
    path("parts/<slug:part>/", report_views.evaluation_part, name="evaluation-part"),
    path("objects/", report_views.open_in_grid, name="evaluation-objects"),
    path("similar/", report_views.open_similar, name="evaluation-similar"),
    path("delete-dialog/", views.delete_dialog, name="delete-evaluation-dialog"),
    path("delete/", views.delete_evaluation, name="delete-evaluation"),
    path("label-errors/", review_views.queue, name="label-errors"),
    path("label-errors/decide/", review_views.decide, name="decide-on-label-error"),
]
urlpatterns = [
    path("", views.models_page, name="models"),
    path("evaluate-dialog/", views.evaluate_dialog, name="evaluate-dialog"),
    path("class-mapping/", views.class_mapping, name="class-mapping"),
    path("evaluate/", views.evaluate, name="evaluate"),
    path("jobs/<int:job_id>/", views.job_page, name="evaluation-job"),
    path("compare/", report_views.comparison_page, name="compare-evaluations"),
    path("evaluations/<int:evaluation_id>/", include(_of_one_evaluation)),
]
