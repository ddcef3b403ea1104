"""Saves views of the grid under a name."""

from collections.abc import Mapping
from typing import Any

from django.contrib.auth.models import User
from django.db import IntegrityError, transaction
from django.urls import reverse

from curation.accounts import audit
from curation.accounts.models import Project
from curation.browse.models import SavedView
from curation.query.language.filters import all_of
from curation.query.selections import in_selection
from curation.query.services import count_assets
from curation.query.versions import get_catalogue
from scenebox.errors import Conflict, InvalidInput, NotFound

MAX_VIEWS = 500
_MAX_ADDRESS_CHARACTERS = 8_000
_ORDER_OPTIONS = ("sort", "text", "like", "image", "duplicates")


def narrow_to_lasso(query: str, lasso: int | None) -> str:
    return all_of(query, in_selection(lasso)) if lasso else query


def find_view(project: Project, view_id: int) -> SavedView:
    if view := project.saved_views.filter(pk=view_id).first():
        return view
    raise NotFound(f"The project has no view {view_id}. It may have been deleted.")


def get_address(view: SavedView) -> str:
    """Return the address of the grid that shows the view."""
    parameters = {"q": view.query, "version": view.version, **view.options}
    if parameters.get("f") == []:
        parameters["f"] = [""]  # Without the parameter, the sidebar would have its default fields.
    query = {name: 1 if value is True else value for name, value in parameters.items() if value}
    return reverse("explore", args=[view.project.name], query=query)


def save_view(
    project: Project,
    user: User | None,
    name: str,
    query: str,
    version: str,
    options: Mapping[str, Any],
    replace: bool = False,
) -> SavedView:
    """Save a view. `options` are those of `ViewOptionsSerializer`. A view that is replaced keeps its id."""
    content = {"query": query, "version": version, "options": dict(options)}
    _check_view(SavedView(project=project, **content))
    if project.saved_views.exclude(name=name).count() >= MAX_VIEWS:
        raise InvalidInput(f"A project holds at most {MAX_VIEWS} views. Delete one first.")
    with transaction.atomic():
        view, is_new = project.saved_views.get_or_create(name=name, defaults=content | {"created_by": user})
        if not is_new:
            if not replace:
                raise Conflict(f"There is a view named “{name}” already. Replace it, or choose another name.")
            project.saved_views.filter(pk=view.pk).update(**content)
        audit.record(project, "{} the view “{}”", "saved" if is_new else "replaced", view)
    return find_view(project, view.pk)


def rename_view(view: SavedView, name: str) -> None:
    try:
        with transaction.atomic():
            SavedView.objects.filter(pk=view.pk).update(name=name)
            audit.record(view.project, "renamed the view “{}” to “{}”", view.name, audit.Link(name, view))
    except IntegrityError:
        raise Conflict(f"There is a view named “{name}” already.") from None
    view.name = name


@transaction.atomic
def delete_view(view: SavedView) -> None:
    view.delete()
    audit.record(view.project, "deleted the view “{}”", view)


def _check_view(view: SavedView) -> None:
    """Refuse a view that could not be opened."""
    project, options = view.project, view.options
    if len(get_address(view)) > _MAX_ADDRESS_CHARACTERS:
        raise InvalidInput("The view is too long for a page's address. Make a set of its query, and use in_set(…).")
    orders = [name for name in _ORDER_OPTIONS if name in options]
    if len(orders) > 1:
        raise InvalidInput(f"A view has one order. Give only one of {' and '.join(orders)}.")
    if view.version and orders not in ([], ["sort"]):
        raise InvalidInput("A version can be sorted only by a field.")
    if options.get("mode") in ("frames", "sequences") and orders not in ([], ["sort"]):
        raise InvalidInput("Frames and sequences can be sorted only by a field.")
    count_assets(project, narrow_to_lasso(view.query, options.get("lasso")), version=view.version)
    if "sort" in options:
        get_catalogue(project, view.version, view.query).get_sort_field(options["sort"].removeprefix("-"))
