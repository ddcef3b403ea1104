"""The loader's `DataLoader` and `IterableDataset`. Importing this package imports torch."""

from scenebox.errors import SceneBoxError

try:
    import torch  # noqa: F401
except ModuleNotFoundError:
    raise SceneBoxError("This needs PyTorch: install SceneBox with its [torch] extra, or use batches().") from None

from scenebox.loader.pytorch.backend import collate
from scenebox.loader.pytorch.dataloader import LoaderSource, StreamingDataLoader
from scenebox.loader.pytorch.dataset import StreamingDataset

__all__ = ["LoaderSource", "StreamingDataLoader", "StreamingDataset", "collate"]
