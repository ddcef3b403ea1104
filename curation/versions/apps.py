from django.apps import AppConfig


class VersionsConfig(AppConfig):
    name = "curation.versions"

    def ready(self) -> None:
        from curation.versions import diffing, verifying  # noqa: F401 (they declare the job kinds)
