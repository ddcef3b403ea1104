from django.apps import AppConfig


class LabelingConfig(AppConfig):
    name = "curation.labeling"

    def ready(self) -> None:
        from curation.jobs.registry import PERIODIC_TASKS
        from curation.labeling import cancelling, polling, review, sending  # noqa: F401 (they declare the job kinds)

        PERIODIC_TASKS.append(polling.start_due_polls)
