from django.apps import AppConfig


class BrowseConfig(AppConfig):
    name = "curation.browse"
    verbose_name = "Browse"
