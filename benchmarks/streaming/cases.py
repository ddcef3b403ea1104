"""Lists the loaders that are compared, and the cases in which they are."""

from dataclasses import dataclass
from typing import Literal

from benchmarks.common.releases import DEFAULT_RELEASE
from benchmarks.streaming.data import SHORT_SIDE


@dataclass(frozen=True)
class Loader:
    """One of the loaders that are compared.

    Attributes:
        function: Its function in `ours` or `peers`.
        subfolder: The part of the workload's folder that it reads.
        workers: Its fixed number of workers. A peer without one runs at the best of the case's worker counts.
        files: Whether it reads the workload's originals, their smaller copies, or what the release has packed.
    """

    function: str
    subfolder: str = "tars"
    workers: int | None = None
    files: Literal["originals", "copies", "release"] = "originals"


OURS = "SceneBox"
OURS_SMALLER = f"SceneBox, short_side={SHORT_SIDE}"
RELEASE = f"release {DEFAULT_RELEASE}"
STOCK = "webdataset, stock"
LIMIT = "limit"
SCENEBOX = {
    OURS: Loader("ours.stream", "store"),
    OURS_SMALLER: Loader("ours.stream", "store", files="copies"),
    RELEASE: Loader("ours.stream", "store", files="release"),
}
TUNED = {
    "webdataset, tuned": Loader("peers.webdataset_tuned"),
    "mosaicml-streaming, tuned": Loader("peers.mosaicml_streaming", "mds"),
    "litdata, tuned": Loader("peers.litdata", "litdata"),
    "s3torchconnector, tuned": Loader("peers.s3torchconnector"),
    "SPDL, tuned": Loader("peers.spdl"),
}
GETS = {
    "one GET after another": Loader("peers.get", "images", workers=1),
    "4-thread GET": Loader("peers.get", "images", workers=4),
    "4-thread GET, kept alive": Loader("peers.get_kept_alive", "images", workers=4),
}
LOADERS = {
    **SCENEBOX,
    STOCK: Loader("peers.webdataset_stock"),
    LIMIT: Loader("peers.limit", workers=0),
    **TUNED,
    **GETS,
}


@dataclass(frozen=True)
class Case:
    """One table of results: a workload on a link, and the loaders that stream it.

    Attributes:
        worker_counts: The counts that each peer is tried at. With over two cores, so are one and two a core.
        peers_get_copies: Whether every loader reads the smaller copies that SceneBox has stored.
    """

    images: str
    count: int
    link: str
    loaders: tuple[str, ...]
    worker_counts: tuple[int, ...]
    augment: bool = False
    measures_memory: bool = False
    peers_get_copies: bool = False


_NEAR = (2, 4, 8)
_FAR = (8, 16, 32)
_ON_COPIES = (OURS_SMALLER, *TUNED)
CASES = {
    "SMALL 1k far": Case("SMALL", 1_000, "far", (OURS, *GETS, STOCK), (4, 8, 16)),
    "SMALL 20k near": Case("SMALL", 20_000, "near", (OURS, RELEASE, STOCK, *TUNED, LIMIT), _NEAR, measures_memory=True),
    "LARGE 5k near": Case("LARGE", 5_000, "near", (OURS, OURS_SMALLER, STOCK, *TUNED, LIMIT), _NEAR),
    "LARGE 5k far": Case("LARGE", 5_000, "far", (OURS, OURS_SMALLER, *TUNED), _FAR),
    "PHOTO 1.5k near": Case("PHOTO", 1_500, "near", (OURS, OURS_SMALLER, *TUNED, LIMIT), _NEAR),
    "LARGE 5k near, smaller files": Case("LARGE", 5_000, "near", _ON_COPIES, _NEAR, peers_get_copies=True),
    "LARGE 5k far, smaller files": Case("LARGE", 5_000, "far", _ON_COPIES, _FAR, peers_get_copies=True),
    "PHOTO 1.5k near, smaller files": Case("PHOTO", 1_500, "near", _ON_COPIES, _NEAR, peers_get_copies=True),
    "LARGE 5k near, crop and flip": Case("LARGE", 5_000, "near", (OURS, STOCK, *TUNED), _NEAR, augment=True),
}
