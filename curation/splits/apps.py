from django.apps import AppConfig


class SplitsConfig(AppConfig):
    name = "curation.splits"

    def ready(self) -> None:
        from curation.splits import leaks, sampling, splitting  # noqa: F401 (they declare the job kinds)
