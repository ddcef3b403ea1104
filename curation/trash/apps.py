from django.apps import AppConfig


class TrashConfig(AppConfig):
    name = "curation.trash"

    def ready(self) -> None:
        import curation.trash.assets  # noqa: F401 (Importing it registers its job kind.)
