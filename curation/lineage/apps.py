from django.apps import AppConfig


class LineageConfig(AppConfig):
    name = "curation.lineage"

    def ready(self) -> None:
        from curation.core.sections import register_section

        register_section("set", "lineage/_section.html")
