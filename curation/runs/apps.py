from django.apps import AppConfig


class RunsConfig(AppConfig):
    name = "curation.runs"

    def ready(self) -> None:
        import curation.runs.predicting  # noqa: F401 (It registers the job kind.)
        from curation.assets.label_sources import run_assigned
        from curation.core.sections import register_section
        from curation.history.undo import undo_finished
        from curation.runs.assignments import follow_undo, record_assignment

        run_assigned.connect(record_assignment)
        undo_finished.connect(follow_undo)
        register_section("version", "runs/_version_section.html")
        register_section("asset", "runs/_asset_section.html")
