from django.apps import AppConfig


class RunsConfig(AppConfig):
    name = "curation.runs"

    def ready(self) -> None:
        import curation.runs.predicting  # noqa: F401 (It registers the job kind.)
        from curation.assets.label_sources import run_named
        from curation.core.sections import register_section
        from curation.runs.services import create_named_run

        run_named.connect(create_named_run)
        register_section("version", "runs/_version_section.html")
        register_section("asset", "runs/_asset_section.html")
