from django.apps import AppConfig


class VersionsConfig(AppConfig):
    name = "curation.versions"

    def ready(self) -> None:
        import curation.versions.diffs
        import curation.versions.verification  # noqa: F401 (Importing them registers their job kinds.)
