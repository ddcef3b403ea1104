"""Runs the loaders of one case, each time in a fresh process of the peers' environment."""

import json
import math
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from benchmarks.common.links import s3_environment
from benchmarks.common.releases import CHECKOUT, DEFAULT_RELEASE, unpack_release
from benchmarks.common.server import measure_tree_memory
from benchmarks.streaming.cases import LOADERS, SCENEBOX, Case
from benchmarks.streaming.data import Workload, write_manifest_for_link

_CONVERTED_FORMATS = ("mds", "litdata")


@dataclass
class Score:
    """The results of one loader's runs at one worker count."""

    name: str
    workers: int
    rates: list[float] = field(default_factory=list)
    first_batch_seconds: list[float] = field(default_factory=list)
    cpu_seconds_per_sample: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    first_batch_at_other_counts: float = math.inf

    @property
    def rate(self) -> float:
        return statistics.median(self.rates)

    @property
    def first_batch(self) -> float:
        """Return the seconds until the first batch, at whichever worker count gave it soonest."""
        return min(statistics.median(self.first_batch_seconds), self.first_batch_at_other_counts)


class CaseRunner:
    """Prepares the files of these loaders when it is made, and then runs them."""

    def __init__(self, case: Case, workload: Workload, names: list[str], python: str) -> None:
        self._case = case
        self._workload = workload
        self._python = python
        self._folders = {name: self._prepare(name) for name in names}

    def find_best_workers(self, name: str, worker_counts: list[int], url: str) -> Score:
        """Run the loader once at each worker count, and return the score of the fastest."""
        scores = [Score(name, workers) for workers in worker_counts]
        for score in scores:
            self.run(score, url)
        *others, best = sorted(scores, key=lambda score: score.rate)
        best.first_batch_at_other_counts = min((other.first_batch for other in others), default=math.inf)
        return best

    def run(self, score: Score, url: str, watch_memory: bool = False) -> None:
        """Stream one epoch, and add its timings to the score. With `watch_memory`, add only its peak memory."""
        name = score.name
        loader, folder = LOADERS[name], self._folders[name]
        # This fills the page cache, so that the link sets the store's speed and this machine's disk does not.
        for path in filter(Path.is_file, (folder / loader.subfolder).rglob("*")):
            path.read_bytes()
        client = self._release_client if loader.files == "release" else CHECKOUT
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            if name in SCENEBOX:
                write_manifest_for_link(folder, url, Path(scratch))
            task = self._encode_task(folder, url, scratch, score.workers)
            process = self._start("measure", [loader.function, task], client, s3_environment(url))
            result_path = Path(scratch, "result")
            # Watching ends before the exit, during which memory leaps for a moment with every loader.
            while watch_memory and process.poll() is None and not result_path.exists():
                score.peak_bytes = max(score.peak_bytes, measure_tree_memory(process.pid))
                time.sleep(0.1)
            if process.wait():
                raise SystemExit(f"{name} failed.")
            result = json.loads(result_path.read_text())
        assert result["samples"] == self._workload.count, f"{name} gave {result['samples']} samples."
        assert Path(result["client"]).is_relative_to(client), f"{name} ran the code in {result['client']}."
        if not watch_memory:  # Watching slows the loader down, so the timings of such a run do not count.
            rate, cpu_seconds = result["samples"] / result["seconds"], result["cpu_seconds"] / result["samples"]
            score.rates.append(rate)
            score.first_batch_seconds.append(result["first"])
            score.cpu_seconds_per_sample.append(cpu_seconds)
            figures = f"{rate:,.1f}/s, first {result['first']:.3f} s, {cpu_seconds * 1e6:,.1f} µs in the caller"
            print(f"  {name}, {score.workers} workers: {figures}", file=sys.stderr)

    @property
    def _release_client(self) -> Path:
        """Return a folder with the release's client alone, since its other packages would hide the benchmark's."""
        return self._workload.work / f"{DEFAULT_RELEASE}-client"

    def _prepare(self, name: str) -> Path:
        """Return the folder that this loader reads."""
        loader = LOADERS[name]
        if loader.files == "release":
            if not self._release_client.exists():
                package = unpack_release(DEFAULT_RELEASE, self._workload.work) / "scenebox"
                self._release_client.mkdir()
                (self._release_client / "scenebox").symlink_to(package)
            return self._workload.prepare_release()
        gets_copies = loader.files == "copies" or self._case.peers_get_copies
        folder = self._workload.prepare_copies() if gets_copies else self._workload.prepare_originals()
        needs_converting = loader.subfolder in _CONVERTED_FORMATS
        if needs_converting and not (folder / loader.subfolder / "index.json").exists():
            process = self._start("convert", [str(folder), loader.subfolder], CHECKOUT, {})
            if process.wait():
                raise SystemExit(f"Writing {folder / loader.subfolder} failed. Delete it, and try again.")
        return folder

    def _encode_task(self, folder: Path, url: str, scratch: str, workers: int) -> str:
        """Return the fields of a `Task` as JSON."""
        spec = self._workload.spec
        task = {
            "folder": str(folder),
            "url": url,
            "scratch": scratch,
            "workers": workers,
            "stored_size": (_read_image_size(folder) if self._case.peers_get_copies else spec.size)[::-1],
            "size": spec.delivered_size,
            "augment": self._case.augment,
        }
        return json.dumps(task)

    def _start(self, module: str, arguments: list[str], client: Path, settings: dict[str, str]) -> subprocess.Popen:
        """Call `main` of one of this package's modules in the peers' environment, with the client in this folder."""
        # The checkout comes last on the path, so that `streaming` is mosaicml's package and not our app.
        path = [str(client), str(CHECKOUT)]
        imports = f"import sys; sys.path += {path!r}; from benchmarks.streaming.{module} import main"
        command = [self._python, "-P", "-W", "ignore", "-c", f"{imports}; main(*sys.argv[1:])", *arguments]
        environment = os.environ | settings | {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
        return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)


def _read_image_size(folder: Path) -> tuple[int, int]:
    """Return the width and height that the images in this folder's tars have."""
    with tarfile.open(min((folder / "tars").iterdir())) as tar:
        return Image.open(tar.extractfile(tar.next())).size
