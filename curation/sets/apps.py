from django.apps import AppConfig


class SetsConfig(AppConfig):
    name = "curation.sets"
    verbose_name = "Sets and versions"

    def ready(self) -> None:
        import curation.sets.jobs  # noqa: F401 (It registers the job kinds.)
        from curation.query.columnar.versions import register_version_lookup
        from curation.query.language.resolver import register_set_lookup
        from curation.sets.lookup import find_snapshot_source, resolve_members, snapshot_exists, suggest_references

        register_set_lookup(resolve_members, suggest_references)
        register_version_lookup(find_snapshot_source, snapshot_exists)
