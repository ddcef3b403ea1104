from django.apps import AppConfig


class ExportsConfig(AppConfig):
    name = "curation.exports"

    def ready(self) -> None:
        import curation.exports.jobs  # noqa: F401 (It registers the job kinds.)
