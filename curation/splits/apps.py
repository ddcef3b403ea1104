from django.apps import AppConfig


class SplitsConfig(AppConfig):
    name = "curation.splits"

    def ready(self) -> None:
        import curation.splits.jobs  # noqa: F401 (It registers the job kinds.)
        from curation.exports.services import PART_FINDERS
        from curation.splits.services import find_parts

        PART_FINDERS.append(find_parts)
