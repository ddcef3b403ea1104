from django.apps import AppConfig


class TrashConfig(AppConfig):
    name = "curation.trash"

    def ready(self) -> None:
        from curation.jobs.registry import PERIODIC_TASKS
        from curation.trash import projects, services, sources, versions  # noqa: F401 (They register job kinds.)
        from curation.trash.picked_sets import remove_unused_picked_sets

        PERIODIC_TASKS.append(projects.remove_deleted_projects)
        PERIODIC_TASKS.append(remove_unused_picked_sets)
