"""The client of a SceneBox server. It imports neither Django nor torch."""

from scenebox.clients.asset_manager import AssetManager
from scenebox.clients.engine import SceneEngineClient
from scenebox.clients.reports import Report

__all__ = ["AssetManager", "Report", "SceneEngineClient"]
