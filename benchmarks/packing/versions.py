"""The trials that go round the loop on real images: edit, add, query, and stream again."""

import random
import shutil
import statistics
import struct
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.common.cli import print_table
from benchmarks.common.images import IMAGE_SPECS, write_images
from benchmarks.common.links import LINKS, serving
from benchmarks.common.releases import CHECKOUT
from benchmarks.common.server import running_server
from benchmarks.streaming.data import build_record, write_manifest_for_link
from scenebox.loader import StreamableSet, mix

COUNT = 5_000
ROUNDS = 10
_BATCH_SIZE = 32
_CLASSES = 50
_FIRST_BATCH_COUNT = 200_000
_DISTINCT_SMALL_IMAGES = 20_000


@dataclass
class Trial:
    """One project on a running server, with the images that it may index."""

    sec: Any
    images: str
    paths: Sequence[Path]
    folder: Path

    def add(self, numbers: Sequence[int], edition: int = 0) -> None:
        """Add these images, or give them new labels and fields. The field `part` is a number below 50."""
        records = []
        for number in numbers:
            record = build_record(self.paths[number], IMAGE_SPECS[self.images], random.Random(f"{number} {edition}"))
            record["metadata"]["part"] = number % _CLASSES
            records.append(record)
        self.sec.add_assets(records, probe=not edition)

    def stream(self, query: str = "", **options: Any) -> Any:
        """Stream one epoch without decoding it, and return the loader's stats."""
        streamable_set = self.sec.get_streamable_set(query=query)
        loader = streamable_set.batches(_BATCH_SIZE, decode="bytes", **options)
        assert sum(len(metadata) for _, metadata, _ in loader) == len(streamable_set)
        return loader.stats

    def measure_store(self) -> int:
        return sum(path.stat().st_size for path in (self.folder / "store").rglob("*") if path.is_file())

    def measure_media(self, count: int = COUNT) -> int:
        return sum(path.stat().st_size for path in self.paths[:count])

    def open_on_link(self, streamable_set: StreamableSet, url: str) -> StreamableSet:
        """Return the same stream, with the URLs of its files on the simulated link."""
        streamable_set.save_manifest(self.folder / "manifest")
        (self.folder / "key.pem").write_text(self.sec.public_key())
        (scratch := self.folder / "link").mkdir(exist_ok=True)
        write_manifest_for_link(self.folder, url, scratch)
        return StreamableSet.from_manifest(scratch / "manifest", (scratch / "key.pem").read_text())


@contextmanager
def _running_trials(
    options: Namespace, code: Path, images: str, paths: Sequence[Path], count: int = 1
) -> Iterator[list[Trial]]:
    """Run a fresh server of this code, and yield a trial for each of `count` projects."""
    folder = options.work / "packing"
    shutil.rmtree(folder, ignore_errors=True)
    with running_server(folder / "server", code=code, SCENEBOX_STORE=str(folder / "store")) as server:
        trials = [Trial(server.new_project(f"project-{number}"), images, paths, folder) for number in range(count)]
        for trial in trials:
            trial.sec.add_source(paths[0].parents[1])
        yield trials
    shutil.rmtree(folder)


def _write_images(options: Namespace, images: str) -> list[Path]:
    count = COUNT + ROUNDS * COUNT // 100
    return write_images(
        options.work / f"{images.lower()}-{count}" / "images", IMAGE_SPECS[images], count, options.photos
    )


def _add_one_percent(trial: Trial, round_: int) -> None:
    start = COUNT + round_ * COUNT // 100
    trial.add(range(start, start + COUNT // 100))


def compare_store_growth(options: Namespace) -> None:
    """Measure by how much each kind of work grows the store, and what a warm disk cache saves."""
    results: dict[str, list[str]] = {}
    for code in (options.release_code, CHECKOUT):
        for images in ("LARGE", "SMALL"):
            with _running_trials(options, code, images, _write_images(options, images)) as [trial]:
                for title, share in _measure_store_growth(trial, hides_originals=code == CHECKOUT):
                    results.setdefault(f"{title}, {images}", []).append(f"{share:.1%}")
    print_table(
        ["Share of the media's bytes", options.release, "Today"], [[title, *row] for title, row in results.items()]
    )


def _measure_store_growth(trial: Trial, hides_originals: bool) -> Iterator[tuple[str, float]]:
    media, cache = trial.measure_media(), trial.folder / "cache"
    trial.add(range(COUNT))
    trial.stream(cache_dir=cache)
    before = trial.measure_store()
    trial.add(range(COUNT), edition=1)
    originals = trial.paths[0].parents[1]
    # With the originals out of reach, a pack that read one would fail.
    hidden = originals.rename(originals.with_name("hidden")) if hides_originals else originals
    try:
        stats = trial.stream(cache_dir=cache)
    finally:
        hidden.rename(originals)
    yield "The store grows after editing every label and field", (trial.measure_store() - before) / media
    yield "That version's epoch fetches, with a warm `cache_dir`", stats.bytes_fetched / media
    if trial.images == "LARGE":
        before = trial.measure_store()
        for part in range(ROUNDS):
            trial.sec.get_streamable_set(query=f"part != {part}")
        yield "The store grows by ten overlapping queries", (trial.measure_store() - before) / media
        before = trial.measure_store()
        for round_ in range(ROUNDS):
            _add_one_percent(trial, round_)
            trial.sec.get_streamable_set(query="")
        yield "The store grows by ten rounds that each add 1%", (trial.measure_store() - before) / media


def compare_rates(options: Namespace) -> None:
    """Stream over the near link, each time beside a fresh pack of as many samples."""
    paths = _write_images(options, "LARGE")
    with (
        _running_trials(options, CHECKOUT, "LARGE", paths, 4) as [fresh, grown, tenth, halves],
        serving(options.work, LINKS["near"]) as url,
    ):

        def open_query(trial: Trial, query: str = "") -> StreamableSet:
            return trial.open_on_link(trial.sec.get_streamable_set(query=query), url)

        for trial in (fresh, tenth, halves):
            trial.add(range(len(paths)))
        grown.add(range(COUNT))
        for round_ in range(ROUNDS):
            grown.sec.get_streamable_set(query="")
            _add_one_percent(grown, round_)
        whole, queries, weights = open_query(fresh), ("part < 25", "part >= 25"), [0.7, 0.3]
        subset = open_query(fresh, "part < 5")
        pairs = {
            "After ten rounds that each added 1%": (open_query(grown), whole),
            "A 10% subset, beside a pack of just that": (subset, open_query(tenth, "part < 5")),
            "A 10% subset, beside the whole": (subset, whole),
            "A 70/30 mix of two sets": (mix([open_query(halves, query) for query in queries], weights), whole),
            "A 70/30 mix of two subsets of one pack": (
                mix([open_query(fresh, query) for query in queries], weights),
                whole,
            ),
        }
        rates: dict[StreamableSet, list[float]] = {stream: [] for pair in pairs.values() for stream in pair}
        for _ in range(options.runs):
            for stream, values in rates.items():
                values.append(_measure_rate(stream))
    medians = {title: [statistics.median(rates[stream]) for stream in pair] for title, pair in pairs.items()}
    rows = [[title, f"{own:,.0f}", f"{other:,.0f}", f"{own / other:.0%}"] for title, (own, other) in medians.items()]
    print_table(["LARGE near", "Samples/s", "A fresh pack", "Kept"], rows)


def _measure_rate(stream: StreamableSet) -> float:
    import scenebox.loader.pytorch  # noqa: F401 (Importing torch is no part of an epoch.)

    started_at = time.perf_counter()
    loader = stream.pytorch_dataloader(_BATCH_SIZE, True, 2, image_size=IMAGE_SPECS["LARGE"].delivered_size)
    assert sum(len(images) for images, _, _ in loader) == len(stream)
    return len(stream) / (time.perf_counter() - started_at)


def compare_class_mixing(options: Namespace) -> None:
    """Count the distinct classes in a batch of a set whose classes were packed one by one, and of a fresh pack."""
    with _running_trials(options, CHECKOUT, "LARGE", _write_images(options, "LARGE"), 2) as [fresh, by_class]:
        for trial in (fresh, by_class):
            trial.add(range(COUNT))
        for part in range(_CLASSES):
            by_class.sec.get_streamable_set(query=f"part = {part}")
        counts = []
        for trial in (fresh, by_class):
            loader = trial.sec.get_streamable_set(query="").batches(_BATCH_SIZE, True, drop_last=True, decode="bytes")
            counts.append(statistics.mean(len({entry["part"] for entry in metadata}) for _, metadata, _ in loader))
    row = [f"{_CLASSES} classes", f"{counts[0]:.1f}", f"{counts[1]:.1f}", f"{counts[1] / counts[0]:.0%}"]
    print_table([f"Distinct classes in a batch of {_BATCH_SIZE}", "A fresh pack", "Packed one by one", "Kept"], [row])


def compare_first_batch(options: Namespace) -> None:
    """Time from the end of a 1% edit to the next version's first batch."""
    paths = _write_many_small_images(options)
    seconds = []
    for code in (options.release_code, CHECKOUT):
        with _running_trials(options, code, "SMALL", paths) as [trial]:
            trial.add(range(len(paths)))
            trial.sec.get_streamable_set(query="")
            trial.add(range(0, len(paths), 100), edition=1)
            started_at = time.perf_counter()
            next(iter(trial.sec.get_streamable_set(query="").batches(_BATCH_SIZE, shuffle=True)))
            seconds.append(time.perf_counter() - started_at)
    row = [f"{len(paths):,} SMALL", f"{seconds[0]:.1f}", f"{seconds[1]:.1f}", f"{seconds[0] / seconds[1]:.1f}×"]
    print_table(["From a 1% edit to the first batch, s", options.release, "Today", "Sooner"], [row])


def _write_many_small_images(options: Namespace) -> list[Path]:
    """Write copies of fewer images, each with its number in a comment, so that no two files are equal."""
    source = options.work / f"small-{_DISTINCT_SMALL_IMAGES}" / "images"
    originals = write_images(source, IMAGE_SPECS["SMALL"], _DISTINCT_SMALL_IMAGES, options.photos)
    folder = options.work / f"small-{_FIRST_BATCH_COUNT}-distinct" / "images"
    paths = [folder / f"{number // 1_000:03}" / f"{number:06}.jpg" for number in range(_FIRST_BATCH_COUNT)]
    for number, path in enumerate([] if paths[-1].exists() else paths):
        data = originals[number % len(originals)].read_bytes()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data[:2] + b"\xff\xfe" + struct.pack(">HI", 6, number) + data[2:])
    return paths
