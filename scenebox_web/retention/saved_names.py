"""Finds the hidden sets and the selections that something saved names, by searching its text.

The search may find too much, which only keeps something for longer.
"""

from collections.abc import Iterator

from django.apps import apps
from django.db.models import Field, Model

from curation.accounts.models import Project
from curation.core.sql import fetch_all
from curation.sets.lookup import PICKED_PREFIX, QUERY_PREFIX

HIDDEN_SLUG = f"(?:{PICKED_PREFIX}|{QUERY_PREFIX})[0-9a-f]+"
_SELECTION = r'(?:in_selection|"selection":|"lasso":)[^0-9]*([0-9]{1,30})'
"""A query names a selection by its function. A job's parameters and a saved view's options have a key for one."""
_USUAL_ENDINGS = ("query", "set_id")
"""A field of any model whose name ends like this is searched, so that a new model is not forgotten."""
_OTHER_FIELDS = {
    "browse.SavedView": ("version", "options"),
    "dashboards.Dashboard": ("compared_id",),
    "evaluation.Evaluation": ("reference", "options", "notes", "overlap"),
    "jobs.Job": ("params", "result"),
    "runs.Loader": ("stream", "options"),
    "runs.LoaderInput": ("version_name", "details"),
    "splits.Split": ("options",),
}


def find_named_sets(project: Project) -> set[str]:
    return set(_search(project, f"({HIDDEN_SLUG})"))


def find_named_selections(project: Project) -> set[int]:
    return set(map(int, _search(project, _SELECTION)))


def _search(project: Project, pattern: str) -> Iterator[str]:
    """Yield what the pattern's group matches. Runs are searched in all projects, since they may use this one's data."""
    for model, field in _list_saved_fields():
        text = f'"{field.column}"::text'
        statement = f"SELECT DISTINCT (regexp_matches({text}, %s, 'gi'))[1] FROM {model._meta.db_table}"
        if any(each.name == "project" for each in model._meta.concrete_fields):
            rows = fetch_all(f"{statement} WHERE project_id = %s", [pattern, project.pk])
        else:
            rows = fetch_all(statement, [pattern])
        yield from (found for (found,) in rows)


def _list_saved_fields() -> Iterator[tuple[type[Model], Field]]:
    for model in apps.get_models():
        for field in model._meta.concrete_fields:
            is_usual = field.name.endswith(_USUAL_ENDINGS) and field.get_internal_type() in ("TextField", "CharField")
            if is_usual or field.name in _OTHER_FIELDS.get(model._meta.label, ()):
                yield model, field
