from django.apps import AppConfig


class LabelingConfig(AppConfig):
    name = "curation.labeling"

    def ready(self) -> None:
        from curation.jobs.registry import PERIODIC_TASKS
        from curation.labeling import services  # This also imports `jobs`, which registers the job kinds.

        PERIODIC_TASKS.append(services.start_due_polls)
