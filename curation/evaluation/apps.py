from django.apps import AppConfig


class EvaluationConfig(AppConfig):
    name = "curation.evaluation"

    def ready(self) -> None:
        import curation.evaluation.jobs  # noqa: F401 (It registers the job kinds.)
        from curation.core.sections import register_section
        from curation.evaluation import outcomes
        from curation.evaluation.frozen import is_cache_needed
        from curation.evaluation.listed_objects import list_objects
        from curation.query.columnar.versions import register_cache_check
        from curation.query.language.resolver import register_evaluation_lookup

        register_section("run", "evaluation/_run_section.html")
        register_cache_check(is_cache_needed)
        register_evaluation_lookup(outcomes.resolve_outcomes, outcomes.search_names, outcomes.TABLE, list_objects)
