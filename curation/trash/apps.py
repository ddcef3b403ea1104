from django.apps import AppConfig


class TrashConfig(AppConfig):
    name = "curation.trash"

    def ready(self) -> None:
        from curation.jobs.registry import PERIODIC_TASKS
        from curation.trash import projects, services, sources, versions  # noqa: F401 (They register job kinds.)

        PERIODIC_TASKS.append(projects.remove_deleted_projects)
