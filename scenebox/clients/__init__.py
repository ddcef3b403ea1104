"""The client of a SceneBox server. It imports neither Django nor torch.

Start with `SceneEngineClient`. Its calls, and the classes that they return, lie in a module for each server app.
`results` has the types of the dicts that they return.
"""

from scenebox.clients.assets import AssetManager
from scenebox.clients.contact_sheet import ContactSheet
from scenebox.clients.engine import SceneEngineClient
from scenebox.clients.evaluation import Evaluation
from scenebox.clients.jobs import Report
from scenebox.clients.labeling import LabelingRound
from scenebox.clients.launching import LocalClient
from scenebox.clients.runs import Run
from scenebox.clients.splits import LeakReport, Split
from scenebox.clients.trash import PurgeReport
from scenebox.clients.versions import Verification, VersionDiff

__all__ = [
    "AssetManager",
    "ContactSheet",
    "Evaluation",
    "LabelingRound",
    "LeakReport",
    "LocalClient",
    "PurgeReport",
    "Report",
    "Run",
    "SceneEngineClient",
    "Split",
    "Verification",
    "VersionDiff",
]
