"""The client of a SceneBox server. It imports neither Django nor torch."""

from scenebox.clients.assets import AssetManager
from scenebox.clients.engine import SceneEngineClient
from scenebox.clients.findings import LeakReport, Split, Verification, VersionDiff
from scenebox.clients.reports import Report
from scenebox.clients.rounds import LabelingRound

__all__ = [
    "AssetManager",
    "LabelingRound",
    "LeakReport",
    "Report",
    "SceneEngineClient",
    "Split",
    "Verification",
    "VersionDiff",
]
