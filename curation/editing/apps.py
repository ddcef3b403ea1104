from django.apps import AppConfig


class EditingConfig(AppConfig):
    name = "curation.editing"

    def ready(self) -> None:
        from curation.editing import jobs  # noqa: F401 (Importing it registers the job kind.)
