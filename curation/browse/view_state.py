"""What the grid shows, as its address says, and the Python that gives the same results."""

from dataclasses import dataclass
from typing import Literal, Self

from curation.browse.forms import ViewForm
from curation.browse.services import narrow_to_lasso
from curation.core.pages import ProjectRequest
from curation.core.snippets import FRAMES_LOOP, TRAINING_LOOP, connect_snippet
from curation.query.engine import Grouping, Unit
from curation.query.language.filters import get_evaluation_name, shows_predictions

_OPTIONAL_PARAMETERS = ("lasso", "text", "like", "image", "limit", "embeddings", "duplicates", "panel", "colour")
Per = Literal["frame", "sequence"]
PER_BY_MODE: dict[str, Per] = {"frames": "frame", "sequences": "sequence"}


@dataclass(frozen=True)
class ViewState:
    """The query, order, unit and position of the grid."""

    query: str = ""
    sort: str = ""
    unit: Unit = "asset"
    offset: int = 0
    fields: tuple[str, ...] | None = None
    """These are the sidebar's fields. None stands for the default ones."""
    version: str = ""
    """If this names a version, the grid shows its frozen content, and nothing can be edited."""
    lasso: int | None = None
    """This is the number of a stored selection, outside which nothing is shown."""
    per: Per | None = None
    """With this, a tile stands for a frame or a sequence, and shows the asset of `sensor`."""
    sensor: str = ""
    # The rest is for the orders and panels that other apps register. `ViewOptionsSerializer` describes it.
    text: str = ""
    like: str = ""
    image: str = ""
    limit: int | None = None
    embeddings: str = ""
    duplicates: str = ""
    panel: str = ""
    colour: str = ""

    @property
    def candidates(self) -> str:
        """This is the query for the matches inside the lasso. The sidebar counts them, and an order ranks them."""
        return narrow_to_lasso(self.query, self.lasso)

    @property
    def grouping(self) -> Grouping | None:
        return Grouping(self.per, self.sensor) if self.per else None

    @property
    def shows_predictions(self) -> bool:
        return shows_predictions(self.query)

    @property
    def evaluation(self) -> str:
        """This is the evaluation whose objects the grid shows instead of the annotations, or else it is empty."""
        return get_evaluation_name(self.query) or ""

    @classmethod
    def from_request(cls, request: ProjectRequest) -> Self:
        data = request.validate(ViewForm)
        unit: Unit = "object" if data["mode"] == "objects" else "asset"
        optional = {name: data[name] for name in _OPTIONAL_PARAMETERS if data[name]}
        optional |= {"per": PER_BY_MODE.get(data["mode"]), "sensor": data["sensor"] or ""}
        return cls(data["q"], data["sort"], unit, data["at"], data["f"], data["version"], **optional)


def view_snippets(request: ProjectRequest, query: str, view: ViewState) -> dict[str, str]:
    """Return Python for users to copy, by title. Names go in through `repr`, so none can become code."""
    start = f"{connect_snippet(request)}query = {query!r}\n"
    version = f", version={view.version!r}" if view.version else ""
    arguments = (f"query, sort={view.sort!r}" if view.sort else "query") + version
    if view.unit == "object":
        search = f"for found in sec.search_objects({arguments}):\n"
        search += '    print(found["asset_id"], found["annotation"]["label"])'
    else:
        search = f'for asset in sec.search({arguments}):\n    print(asset["id"], asset["metadata"]["asset"]["uri"])'
    snippets = {"Search": start + search}
    unit, loop = (', unit="frame"', FRAMES_LOOP) if view.per else ("", TRAINING_LOOP)
    if not view.version:
        snippets["PyTorch"] = f"{start}streamable_set = sec.get_streamable_set(query=query{unit})\n{loop}"
    elif not query.strip():  # Streaming a query would give today's labels, so only a whole version is offered.
        stream = f"streamable_set = sec.get_streamable_set(set_id={view.version!r}{unit})\n"
        snippets["PyTorch"] = connect_snippet(request) + stream + loop
    if view.fields:
        snippets["Facets"] = f"{start}print(sec.facets({list(view.fields)!r}, query{version}))"
    return snippets
