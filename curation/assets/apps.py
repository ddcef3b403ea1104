from django.apps import AppConfig


class AssetsConfig(AppConfig):
    name = "curation.assets"
    verbose_name = "Data"

    def ready(self) -> None:
        from curation.assets import jobs  # noqa: F401 (it declares the job kind)
        from curation.assets.store import delete_expired_files
        from curation.jobs.registry import PERIODIC_TASKS

        PERIODIC_TASKS.append(delete_expired_files)
