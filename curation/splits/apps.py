from django.apps import AppConfig


class SplitsConfig(AppConfig):
    name = "curation.splits"

    def ready(self) -> None:
        import curation.splits.jobs  # noqa: F401 (It registers the job kinds.)
