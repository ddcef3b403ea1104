from django.apps import AppConfig


class AssetsConfig(AppConfig):
    name = "curation.assets"
    verbose_name = "Data"

    def ready(self) -> None:
        from curation.assets import playback  # noqa: F401 (it declares the job kind)
        from curation.assets.temporary import remove_expired
        from curation.jobs.kinds import CHORES

        CHORES.append(remove_expired)
