from django.apps import AppConfig


class HistoryConfig(AppConfig):
    name = "curation.history"

    def ready(self) -> None:
        from curation.history import restore, retention  # noqa: F401 (Importing them registers the job kinds.)
        from curation.jobs.registry import PERIODIC_TASKS

        PERIODIC_TASKS.append(retention.expire_changes)
