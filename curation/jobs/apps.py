from django.apps import AppConfig


class JobsConfig(AppConfig):
    name = "curation.jobs"
    verbose_name = "Jobs"
