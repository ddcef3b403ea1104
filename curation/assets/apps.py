from django.apps import AppConfig


class AssetsConfig(AppConfig):
    name = "curation.assets"
    verbose_name = "Data"
