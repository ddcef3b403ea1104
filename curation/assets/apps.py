from django.apps import AppConfig


class AssetsConfig(AppConfig):
    name = "curation.assets"
    verbose_name = "Data"

    def ready(self) -> None:
        from curation.assets import playback  # noqa: F401 (it declares the job kind)
        from curation.assets.temporary import remove_expired
        from curation.jobs.registry import PERIODIC_TASKS

        PERIODIC_TASKS.append(remove_expired)
