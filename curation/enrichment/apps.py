from django.apps import AppConfig


class EnrichmentConfig(AppConfig):
    name = "curation.enrichment"

    def ready(self) -> None:
        from curation.assets.writes import media_replaced
        from curation.enrichment import diversity, enriching, keeping, mapping, spaces  # noqa: F401 (job kinds)

        media_replaced.connect(spaces.forget_computed)
