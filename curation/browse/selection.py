"""The assets or objects that a user has selected in the grid, and the dialogs of the actions on them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from django.http import HttpResponse
from django_htmx.http import trigger_client_event

from curation.accounts.models import Project
from curation.browse.forms import SelectionForm
from curation.browse.frames import find_assets_of_tiles
from curation.browse.view_state import Per
from curation.core.formatting import format_count
from curation.core.pages import ProjectRequest
from curation.query.engine import Unit
from curation.query.keys import Members, parse_object_id
from curation.query.language.filters import SHOW_PREDICTIONS, all_of, get_evaluation_name, shows_predictions
from curation.query.language.parser import literal
from curation.query.selections import selection_query
from curation.query.services import count_assets, find_members, get_hidden_sources
from scenebox.errors import Conflict, InvalidInput
from scenebox.outcomes import in_evaluation


def to_members(ids: Sequence[str], unit: Unit) -> Members:
    """Return the assets or objects that the grid's tiles name by these ids, whether they exist or not."""
    return Members.of_objects(map(parse_object_id, ids)) if unit == "object" else Members.of_assets(map(int, ids))


@dataclass(frozen=True)
class GridSelection:
    """Either some assets or objects, or all that match a query except some.

    `query`, `count`, `confirm` and `confirmed_ids` are about assets. With objects, those are the assets that have them.
    """

    project: Project
    grid_query: str
    ids: list[str]
    """These are the selected ones or, with `is_all`, the exceptions."""
    is_all: bool
    stated_count: int | None
    """This is the number of assets that the action's dialog told the user."""
    version: str = ""
    """If this is set, `query` is about that version, and only `confirmed_ids` names the right assets."""
    unit: Unit = "asset"
    also: Sequence[str] = ()
    """With `is_all`, these were picked as well, under another query."""
    stated_objects: int | None = None
    per: Per | None = None
    """With this, `ids` and `also` name frames or sequences, and each stands for all of its assets."""

    @classmethod
    def from_request(cls, request: ProjectRequest, allows_version: bool = False) -> Self:
        """Read the selection. One in a version is refused, unless the caller says that it can handle that."""
        data = request.validate(SelectionForm)
        if data["version"] and not allows_version:
            raise InvalidInput(f"This cannot be done in {data['version']}. Save the selection as a set, and use that.")
        data["per"] = None
        if data["unit"] in ("frame", "sequence"):
            data |= {"unit": "asset", "per": data["unit"]}
        fields = ("q", "ids", "all", "count", "version", "unit", "also", "objects", "per")
        return cls(request.project, *(data[name] for name in fields))

    @property
    def form_fields(self) -> dict[str, Any]:
        """A dialog's form sends these back, along with the count of assets that it has stated."""
        fields = {"q": self.grid_query, "ids": " ".join(self.ids), "also": " ".join(self.also), "version": self.version}
        objects = {"unit": "object", "objects": self.members.size} if self.unit == "object" else {}
        return fields | {"all": "1" if self.is_all else ""} | ({"unit": self.per} if self.per else objects)

    @property
    def is_whole_query(self) -> bool:
        """This is true if the selection is the assets that match `grid_query`."""
        return self.unit == "asset" and self._is_every_match

    @functools.cached_property
    def members(self) -> Members:
        """These are the selected assets or objects that exist now."""
        picked = self._to_members(self.also if self.is_all else self.ids)
        if picked.size:
            picked = find_members(self.project, self._everything, self.unit, self.version, among=picked)
        if not self.is_all:
            return picked
        matches = find_members(self.project, self.grid_query, self.unit, self.version)
        others = matches.without(self._to_members([*self.ids, *self.also]).keys)
        return Members.join([others, picked])

    @functools.cached_property
    def query(self) -> str:
        """This matches the selection's assets, so that every action takes a million as it takes three."""
        if self.is_whole_query:
            return self.grid_query
        if self.unit == "asset" and self.is_all and not self.also:
            return all_of(self.grid_query, f"not {selection_query(self.project, self._to_members(self.ids))}")
        ids = self._asset_ids
        if len(ids) == 1:
            listed = f"asset.id = {literal(str(ids[0]))}"
        else:
            listed = selection_query(self.project, Members.of_assets(ids))
        return all_of(listed, SHOW_PREDICTIONS) if shows_predictions(self.grid_query) else listed

    @property
    def unit_query(self) -> str:
        """This matches the selection itself, be it assets or objects."""
        return self.grid_query if self._is_every_match else self.list_members()

    def list_members(self) -> str:
        """Return a query for the present members, which no edit can change."""
        if self.unit == "asset":
            listed = selection_query(self.project, self.members)
            return all_of(listed, SHOW_PREDICTIONS) if shows_predictions(self.grid_query) else listed
        listed = selection_query(self.project, self.members, "object")
        needs_more = self._everything != SHOW_PREDICTIONS or get_hidden_sources(self.project, version=self.version)
        return all_of(listed, self._everything) if needs_more else listed

    def count(self) -> int:
        if self.is_whole_query:
            return count_assets(self.project, self.grid_query, version=self.version)
        return len(self._asset_ids)

    def confirmed_ids(self) -> list[int]:
        """Return the ids of the selected assets, after checking their number as `confirm` does."""
        self.confirmed_members()
        return self._asset_ids.tolist()

    def confirmed_members(self) -> Members:
        """Return the members, after checking their number as `confirm` does."""
        _check_count(self.members.size, self.stated_objects, "object")
        _check_count(len(self._asset_ids), self.stated_count, "asset")
        return self.members

    def confirm(self) -> int:
        """Return the number of selected assets. Raise `Conflict` if the user was told another number."""
        count = self.count()
        _check_count(count, self.stated_count, "asset")
        return count

    def _to_members(self, ids: Sequence[str]) -> Members:
        if not self.per:
            return to_members(ids, self.unit)
        return Members.join(map(Members.of_assets, find_assets_of_tiles(self.project, ids, self.version).values()))

    @property
    def _is_every_match(self) -> bool:
        return self.is_all and not self.ids and not self.also

    @property
    def _everything(self) -> str:
        """This matches all that can be picked beside the grid's tiles, under whichever query."""
        if self.unit == "asset":
            return ""
        evaluation = get_evaluation_name(self.grid_query)
        return SHOW_PREDICTIONS if evaluation is None else in_evaluation(evaluation)

    @functools.cached_property
    def _asset_ids(self) -> np.ndarray:
        return np.unique(self.members.asset_ids)


def _check_count(count: int, stated: int | None, noun: str) -> None:
    if stated not in (None, count):
        raise Conflict(
            f"The selection now has {format_count(count, noun)}, not {stated:,}. Nothing was done; start again."
        )


def clear_selection(response: HttpResponse) -> HttpResponse:
    """Make the response tell the grid to clear its selection."""
    return trigger_client_event(response, "selection-used")


def keep_selection(response: HttpResponse, selection: GridSelection) -> HttpResponse:
    """Make the grid keep the members that an edit was given, even if they then no longer match their query."""
    if not selection.is_all:
        return response
    return trigger_client_event(response, "selection-listed", {"query": selection.list_members()})


DialogContext = Callable[[ProjectRequest, GridSelection], dict[str, Any]]


@dataclass(frozen=True)
class SelectionDialog:
    """The dialog that opens for one action on the grid's selection."""

    template: str
    build_context: DialogContext
    allows_version: bool


SELECTION_DIALOGS: dict[str, SelectionDialog] = {}


def selection_dialog(
    action: str, template: str, allows_version: bool = False
) -> Callable[[DialogContext], DialogContext]:
    """Decorate a function in an app's views, so that it supplies the context of the dialog at `dialogs/ACTION/`.

    The template also gets the `selection` and its `count`. In a version's grid, it opens only with `allows_version`.
    """

    def register(build_context: DialogContext) -> DialogContext:
        SELECTION_DIALOGS[action] = SelectionDialog(template, build_context, allows_version)
        return build_context

    return register
