from django.apps import AppConfig


class ExportsConfig(AppConfig):
    name = "curation.exports"

    def ready(self) -> None:
        import curation.exports.jobs  # noqa: F401 (It registers the job kinds.)
        from curation.exports.archives import expire_incomplete_exports
        from curation.jobs.registry import PERIODIC_TASKS

        PERIODIC_TASKS.append(expire_incomplete_exports)
