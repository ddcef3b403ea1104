from django.apps import AppConfig


class SetsConfig(AppConfig):
    name = "curation.sets"
    verbose_name = "Sets and versions"

    def ready(self) -> None:
        import curation.sets.jobs  # noqa: F401 (It registers the job kinds.)
        from curation.query.language.resolver import register_set_lookup
        from curation.sets.lookup import resolve_members, suggest_references

        register_set_lookup(resolve_members, suggest_references)
