from django.apps import AppConfig


class RetentionConfig(AppConfig):
    name = "scenebox_web.retention"

    def ready(self) -> None:
        from curation.jobs.registry import PERIODIC_TASKS
        from scenebox_web.retention.schedule import run_retention

        PERIODIC_TASKS.append(run_retention)
