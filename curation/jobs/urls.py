"""The routes of the pages for jobs. They lie under a project's address."""

from django.urls import path

from curation.jobs import views

urlpatterns = [
    path("jobs/", views.job_list, name="jobs"),
    path("jobs/<int:job_id>/", views.job_page, name="job"),
    path("jobs/<int:job_id>/cancel/", views.cancel_job, name="cancel-job"),
    path("jobs/<int:job_id>/retry/", views.retry_job, name="retry-job"),
]
