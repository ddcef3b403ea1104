from django.apps import AppConfig


class SetsConfig(AppConfig):
    name = "curation.sets"
    verbose_name = "Sets and versions"

    def ready(self) -> None:
        from curation.query.membership import register_resolver
        from curation.sets import commit, lookup  # noqa: F401 (importing `commit` declares its job kind)

        register_resolver(lookup.members_of, lookup.references_with)
