from django.apps import AppConfig


class ExportsConfig(AppConfig):
    name = "curation.exports"

    def ready(self) -> None:
        from curation.exports import services  # noqa: F401 (it declares the job kind)
