from django.apps import AppConfig


class IndexingConfig(AppConfig):
    name = "curation.indexing"

    def ready(self) -> None:
        from curation.history.undo import undo_finished, undo_found_nothing
        from curation.indexing import jobs, schedules, services  # noqa: F401 (importing `jobs` registers the job kinds)
        from curation.jobs.registry import PERIODIC_TASKS

        PERIODIC_TASKS.append(schedules.start_due_runs)
        undo_finished.connect(services.follow_undone_extraction)
        undo_found_nothing.connect(services.has_other_steps)
