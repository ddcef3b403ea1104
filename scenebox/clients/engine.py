"""Defines `SceneEngineClient`, which gathers the calls of the other modules in this package."""

from typing import Any

from scenebox import display
from scenebox.clients.accounts import AccountCalls
from scenebox.clients.assets import AssetCalls
from scenebox.clients.audit import AuditCalls
from scenebox.clients.browse import ViewCalls
from scenebox.clients.dashboards import DashboardCalls
from scenebox.clients.drives import DriveCalls
from scenebox.clients.editing import EditingCalls
from scenebox.clients.enrichment import EnrichmentCalls
from scenebox.clients.evaluation import EvaluationCalls
from scenebox.clients.exports import ExportCalls
from scenebox.clients.history import HistoryCalls
from scenebox.clients.indexing import IndexingCalls
from scenebox.clients.jobs import JobCalls
from scenebox.clients.labeling import LabelingCalls
from scenebox.clients.logins import find_login
from scenebox.clients.map_assets.calls import MapCalls
from scenebox.clients.query import QueryCalls
from scenebox.clients.results import Project
from scenebox.clients.runs import RunCalls
from scenebox.clients.sets import SetCalls
from scenebox.clients.splits import SplitCalls
from scenebox.clients.streaming import StreamingCalls
from scenebox.clients.tables import TableCalls
from scenebox.clients.transport import Transport
from scenebox.clients.trash import TrashCalls
from scenebox.clients.versions import VersionCalls
from scenebox.constants import DEFAULT_PROJECT


class SceneEngineClient(
    MapCalls,
    AccountCalls,
    AssetCalls,
    AuditCalls,
    EditingCalls,
    IndexingCalls,
    QueryCalls,
    TableCalls,
    DriveCalls,
    ViewCalls,
    SetCalls,
    VersionCalls,
    HistoryCalls,
    SplitCalls,
    EnrichmentCalls,
    LabelingCalls,
    ExportCalls,
    StreamingCalls,
    RunCalls,
    DashboardCalls,
    JobCalls,
    EvaluationCalls,
    TrashCalls,
):
    """A client for one project on a SceneBox server.

    A call that starts a job waits for it, and shows its progress on a terminal. Wherever a `set_id` is read,
    `"name@v3"` names a version of the set. Errors derive from `scenebox.SceneBoxError`.

    Args:
        auth_token: The API token. It defaults to the environment variable `SCENEBOX_TOKEN`, and then to the token that
            `scenebox login` has saved for this server.
        scene_engine_url: The server's address. It defaults to `SCENEBOX_URL`, then to the server of the last
            `scenebox login` unless a token is given or set, and then to `http://127.0.0.1:8000`.
        project: The project that all calls work in.
        public_key: The PEM text of the key that must have signed every manifest. Without it, the server is asked
            for its key.
    """

    def __init__(
        self,
        auth_token: str | None = None,
        scene_engine_url: str | None = None,
        project: str = DEFAULT_PROJECT,
        public_key: str | None = None,
    ) -> None:
        url, token = find_login(scene_engine_url, auth_token)
        self._transport = Transport(url, token, project)
        self._pinned_key = public_key

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of the project {self.project!r}: {self.url()}>"

    def _repr_html_(self) -> str:
        return display.card(f"SceneBox project “{self.project}”", display.facts(self._describe()))

    def _describe(self) -> dict[str, Any]:
        """Return what a notebook shows. It asks the server nothing, so it is quick even if that is down."""
        calls = "show(query), count(query), to_pandas(query), fields(), sets(), get_streamable_set(set_id)"
        return {"Grid": display.link(self.url(), self.url()), "Try": calls}

    @property
    def project(self) -> str:
        """Return the name of the project that this client works in."""
        return self._transport.project

    def projects(self) -> list[Project]:
        """Return the projects that the token's user may see. Each has its `name` and `created_at`."""
        return list(self._transport.pages("/projects/"))

    def create_project(self, name: str) -> None:
        """Create an empty project. This client stays in its own; make another one with `project=name`.

        Args:
            name: The new project's name.
        """
        self._transport.call("POST", "/projects/", {"name": name}, repeatable=False)
