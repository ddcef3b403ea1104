"""The assets that a user has selected in the grid, and the dialogs of the actions on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from django.http import HttpResponse
from django_htmx.http import trigger_client_event

from curation.accounts.models import Project
from curation.browse.forms import SelectionForm
from curation.core.pages import ProjectRequest
from curation.query.language.filters import SHOW_PREDICTIONS, all_of, shows_predictions
from curation.query.language.parser import literal
from curation.query.services import count_assets, matching_ids
from scenebox.errors import Conflict, InvalidInput


@dataclass(frozen=True)
class GridSelection:
    """Either some assets, or all assets that match the grid's query except some."""

    project: Project
    grid_query: str
    ids: list[str]
    """These are the selected assets or, with `is_all`, the exceptions."""
    is_all: bool
    stated_count: int | None
    """This is the number of assets that the action's dialog told the user."""
    version: str = ""
    """If this is set, `query` is about that version, and only `confirmed_ids` names the right assets."""

    @classmethod
    def from_request(cls, request: ProjectRequest, allows_version: bool = False) -> Self:
        """Read the selection. One in a version is refused, unless the caller says that it can handle that."""
        data = request.validate(SelectionForm)
        if data["version"] and not allows_version:
            raise InvalidInput(f"This cannot be done in {data['version']}. Save the selection as a set, and use that.")
        return cls(request.project, data["q"], data["ids"], data["all"], data["count"], data["version"])

    @property
    def is_whole_query(self) -> bool:
        return self.is_all and not self.ids

    @property
    def query(self) -> str:
        """Return the selection as a query, so that every action takes a million assets as it takes three."""
        if self.is_whole_query:
            return self.grid_query
        listed = f"asset.id in ({','.join(map(literal, self.ids))})"
        if self.is_all:
            return all_of(self.grid_query, f"not {listed}")
        return all_of(listed, SHOW_PREDICTIONS) if shows_predictions(self.grid_query) else listed

    def count(self) -> int:
        return count_assets(self.project, self.query, version=self.version)

    def confirmed_ids(self) -> list[int]:
        """Return the ids of the selected assets, after checking their number as `confirm` does."""
        ids = matching_ids(self.project, self.query, version=self.version).tolist()
        self._check_count(len(ids))
        return ids

    def confirm(self) -> int:
        """Return the number of selected assets. Raise `Conflict` if the user was told another number."""
        count = self.count()
        self._check_count(count)
        return count

    def _check_count(self, count: int) -> None:
        if self.stated_count not in (None, count):
            raise Conflict(
                f"The selection now has {count:,} assets, not {self.stated_count:,}. Nothing was done; start again."
            )


def clear_selection(response: HttpResponse) -> HttpResponse:
    """Make the response tell the grid to clear its selection."""
    return trigger_client_event(response, "selection-used")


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
