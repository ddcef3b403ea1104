from django.apps import AppConfig


class IndexingConfig(AppConfig):
    name = "curation.indexing"

    def ready(self) -> None:
        from curation.indexing import records, services  # noqa: F401 (they declare the job kinds)
