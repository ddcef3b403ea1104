from django.apps import AppConfig


class EditingConfig(AppConfig):
    name = "curation.editing"

    def ready(self) -> None:
        from curation.editing import classes, jobs, objects  # noqa: F401 (Importing them registers the job kinds.)
