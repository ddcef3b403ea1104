"""The panels that open beside the grid. Higher apps register theirs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from curation.browse.view_state import ViewState
from curation.core.pages import ProjectRequest

PanelContext = Callable[[ProjectRequest, ViewState], dict[str, Any]]


@dataclass(frozen=True)
class Panel:
    """A panel is loaded after the grid's results, and again whenever they change."""

    title: str
    description: str
    """The menu that opens the panel has these words."""
    template: str
    build_context: PanelContext
    changes: str = ""
    """Opening the panel sets these parameters of the address, which are written as a query string."""


PANELS: dict[str, Panel] = {}
"""The panels by the name that `panel` has in the address."""
