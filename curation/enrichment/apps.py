from django.apps import AppConfig


class EnrichmentConfig(AppConfig):
    name = "curation.enrichment"

    def ready(self) -> None:
        import curation.enrichment.jobs  # noqa: F401 (It registers the job kinds.)
        from curation.assets.writes import labels_rewritten, media_replaced
        from curation.enrichment.objects import delete_moved_vectors
        from curation.enrichment.spaces import delete_computed_vectors

        media_replaced.connect(delete_computed_vectors)
        labels_rewritten.connect(delete_moved_vectors)
