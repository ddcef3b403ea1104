from django.apps import AppConfig


class QueryConfig(AppConfig):
    name = "curation.query"
    verbose_name = "Query"
