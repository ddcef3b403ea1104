from django.apps import AppConfig


class EditingConfig(AppConfig):
    name = "curation.editing"

    def ready(self) -> None:
        from curation.editing import bulk  # noqa: F401 (it declares the job kind)
