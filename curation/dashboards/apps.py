from django.apps import AppConfig


class DashboardsConfig(AppConfig):
    name = "curation.dashboards"

    def ready(self) -> None:
        import curation.dashboards.services  # noqa: F401 (It registers how dashboards follow renamed sets.)
