"""Streams a packed version. Only the modules in `pytorch` import torch, and only when they are used."""

from scenebox.loader.stats import LoaderStats
from scenebox.loader.streamable import StreamableSet

__all__ = ["LoaderStats", "StreamableSet"]
