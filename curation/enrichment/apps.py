from django.apps import AppConfig


class EnrichmentConfig(AppConfig):
    name = "curation.enrichment"

    def ready(self) -> None:
        from curation.assets.writes import labels_rewritten, media_replaced
        from curation.core.sections import register_section
        from curation.enrichment import jobs, orders, panels  # noqa: F401 (Importing them registers them.)
        from curation.enrichment.objects import delete_moved_vectors
        from curation.enrichment.spaces import delete_computed_vectors

        media_replaced.connect(delete_computed_vectors)
        labels_rewritten.connect(delete_moved_vectors)
        register_section("grid-head", "enrichment/_grid_head.html")
        register_section("sort-picker", "enrichment/_sort_choices.html")
        register_section("annotation", "enrichment/_similar_objects.html")
