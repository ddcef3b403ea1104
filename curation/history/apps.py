from django.apps import AppConfig


class HistoryConfig(AppConfig):
    name = "curation.history"

    def ready(self) -> None:
        import curation.history.undo  # noqa: F401 (Importing it registers its job kind.)
