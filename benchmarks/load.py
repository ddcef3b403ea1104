"""Loads one server with users, paused downloads, streaming ranks and a flood of exports, all at once for five minutes.

It exits with 1 if anything failed, if /healthz took over 2 s, or if another project's small job took over 10 s.
"""

import hashlib
import html
import http.client
import itertools
import json
import multiprocessing
import random
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import urllib3

from benchmarks.common.cli import build_parser, describe_machine, format_percentiles, print_table
from benchmarks.common.images import IMAGE_SPECS, LABELS, write_images
from benchmarks.common.server import RunningServer, running_server
from scenebox.clients import SceneEngineClient

USERS = 20
DOWNLOADS = 200
RANKS = 2
EXPORT_SENDERS = 4
IMAGES = 1_000
IMAGES_PER_EXPORT = 250
IMAGES_PER_SMALL_JOB = 20
MAX_HEALTH_SECONDS = 2
MAX_SMALL_JOB_SECONDS = 10
_PROJECT = "busy"
_THUMBNAILS_PER_PAGE = 12
_QUERIES = ["", 'weather = "rain"', "speed > 40", 'object(label = "car")', 'weather != "fog" and speed < 90']
_CREATE_USERS = f"""
import json
from django.conf import settings
from django.contrib.auth.models import User
from django.test import Client
from curation.accounts.models import Project
sessions = []
for number in range({USERS}):
    user, browser = User.objects.create(username=f"user-{{number}}"), Client()
    Project.objects.get(name="{_PROJECT}").memberships.create(user=user, role="curator")
    browser.force_login(user, "django.contrib.auth.backends.ModelBackend")
    sessions.append(browser.cookies[settings.SESSION_COOKIE_NAME].value)
print(json.dumps(sessions))
"""


class Run:
    """Holds what the threads of one run share: when it ends, and what they have measured."""

    def __init__(self, server: RunningServer, seconds: float) -> None:
        self.server = server
        self.ends_at = time.time() + seconds
        self.timings: dict[str, list[float]] = defaultdict(list)
        self.errors: list[str] = []
        self.rate_limited = 0

    def repeat(self, pause: Callable[[], float]) -> Iterator[int]:
        """Count up until the run ends, with a pause after each number."""
        for number in itertools.count():
            if time.time() >= self.ends_at:
                return
            yield number
            time.sleep(max(0, min(pause(), self.ends_at - time.time())))

    @contextmanager
    def measure(self, name: str) -> Iterator[None]:
        """Time the block. An exception in it is counted as an error, and the run goes on."""
        started_at = time.perf_counter()
        try:
            yield
        except Exception as error:
            self.errors.append(f"{name}: {type(error).__name__}: {str(error)[:200]}")
        self.timings[name].append(time.perf_counter() - started_at)

    def client(self, project: str = _PROJECT) -> SceneEngineClient:
        return SceneEngineClient(self.server.token, self.server.url, project)


def expect(condition: object, problem: object) -> None:
    if not condition:
        raise AssertionError(problem)


def prepare(server: RunningServer, images: list[Path]) -> tuple[list[str], list[str]]:
    """Fill the busy project, and return its users' sessions and the URLs of its self-contained shards."""
    sec, rng = server.new_project(_PROJECT), random.Random(0)
    command = [sys.executable, "-m", "scenebox_web", "manage", "--data-dir", str(server.data_dir), "shell", "-v0", "-c"]
    with subprocess.Popen([*command, _CREATE_USERS], stdout=subprocess.PIPE) as creating_users:
        sec.add_source(str(images[0].parent))
        records = [
            {
                "uri": str(path),
                "metadata": {"n": number, "weather": rng.choice(["sun", "rain", "fog"]), "speed": rng.randrange(130)},
                "annotations": [{"label": rng.choice(LABELS), "bbox": [40 * box, 30, 80, 60]} for box in range(3)],
            }
            for number, path in enumerate(images)
        ]
        sec.create_set("all", ids=sec.add_assets(records))
        sec.create_set("exported", query=f"n < {IMAGES_PER_EXPORT}")
        sec.commit_set("exported")
        shard_urls = sec.get_streamable_set("all", compression="none").shard_urls()
        server.new_project("quiet")
        return json.loads(creating_users.communicate()[0]), shard_urls


def browse_and_edit(run: Run, number: int, session: str) -> None:
    """Send a browser's requests: a grid with its sidebar and thumbnails, then the viewer, then an edit."""
    rng, csrf, root = random.Random(number), secrets.token_hex(16), f"/projects/{_PROJECT}/"
    headers = {"Cookie": f"scenebox_session={session}; scenebox_csrf={csrf}", "X-CSRFToken": csrf}
    pool = urllib3.connection_from_url(run.server.url, timeout=60, retries=False)

    def send(name: str, path: str, form: dict[str, str] | None = None, is_htmx: bool = True) -> bytes:
        extra = {"Content-Type": "application/x-www-form-urlencoded"} | ({"HX-Request": "true"} if is_htmx else {})
        with run.measure(name):
            body = urlencode(form) if form else None
            answer = pool.urlopen("POST" if form else "GET", path, body, headers | extra, redirect=False)
            is_refused = "SceneBox-Refusal" in answer.headers or "HX-Redirect" in answer.headers
            expect(answer.status < 300 and not is_refused, f"{answer.status} {answer.data[:150]!r}")
            return answer.data
        return b""

    time.sleep(rng.uniform(0, 3))
    edits, assets = 0, []
    for step in run.repeat(lambda: rng.uniform(1, 3)):
        if step % 3 == 0 or not assets:
            query = urlencode({"q": rng.choice(_QUERIES)})
            page = send("Grid", f"{root}?{query}", is_htmx=False).decode()
            send("Sidebar", f"{root}facets/?{query}")
            assets, thumbnails = re.findall(r'data-id="(\d+)"', page), re.findall(r'"(/thumbnails/[^"]+)"', page)
            if len(thumbnails) < _THUMBNAILS_PER_PAGE or not assets:
                run.errors.append("Grid: it has too few tiles")
                continue
            for url in rng.sample(thumbnails, _THUMBNAILS_PER_PAGE):
                send("Thumbnail", html.unescape(url), is_htmx=False)
            asset = f"{root}assets/{rng.choice(assets)}/"
        elif step % 3 == 1:
            send("Viewer", asset)
            send("Picture", f"{asset}picture", is_htmx=False)
        else:
            # Each of a user's boxes differs, because the viewer refuses a second copy of one on the same image.
            geometry = json.dumps({"bbox": [10 + edits % 200, 20 + edits // 200, 50, 40]})
            box = {"key": uuid.uuid4().hex, "label": f"drawn-{number}", "geometry": geometry}
            send("Edit", f"{asset}add-object/", box)
            edits += 1
    with run.measure("Check of a user's edits"):
        saved = len(list(run.client().search_objects(f'object(label = "drawn-{number}")'))) if edits else 0
        expect(saved == edits, f"{saved} of {edits} were saved")


def begin_download(url: str) -> http.client.HTTPResponse:
    """Read no more than the head of the answer. The server then fills the sockets' buffers, and has to wait."""
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.netloc, timeout=60)
    connection.request("GET", address.path, headers={"Connection": "close"})
    return connection.getresponse()


def pause_downloads(run: Run, shard_urls: list[str]) -> None:
    """Keep the downloads paused to the end, and then check that each goes on and gives the whole shard."""
    paused = []
    for url in itertools.islice(itertools.cycle(shard_urls), DOWNLOADS):
        with run.measure("Start of a download"):
            paused.append((url, begin_download(url)))
    time.sleep(max(0, run.ends_at - time.time()))
    for url, answer in paused:
        with run.measure("Rest of a download, afterwards"), answer:
            expect(url.endswith(f"/{hashlib.file_digest(answer, 'sha256').hexdigest()}.tar"), "its digest is wrong")


def stream_epochs(url: str, token: str, rank: int, ends_at: float) -> list[list[int]]:
    """Stream and decode as fast as one process can, without a cache, and return the samples of each epoch."""
    streamable_set = SceneEngineClient(token, url, _PROJECT).get_streamable_set("all@v1")
    loader, epochs = streamable_set.batches(32, shuffle=True, seed=0, rank=rank, world_size=RANKS), []
    while time.time() < ends_at:
        epochs.append([metadata["n"] for _, batch, _ in loader for metadata in batch])
    return epochs


def train(run: Run) -> int:
    """Run the ranks, check that together they got every sample once an epoch, and return how many they streamed."""
    with (
        run.measure("Training"),
        ProcessPoolExecutor(RANKS, multiprocessing.get_context("spawn")) as pool,
    ):
        arguments = run.server.url, run.server.token
        futures = [pool.submit(stream_epochs, *arguments, rank, run.ends_at) for rank in range(RANKS)]
        ranks = [future.result() for future in futures]
        expect(all(ranks), "a rank has streamed nothing")
        for shares in zip(*ranks, strict=False):
            expect(sorted(itertools.chain(*shares)) == list(range(IMAGES)), "an epoch has the wrong samples")
        return sum(len(share) for epochs in ranks for share in epochs)
    return 0


def flood_with_exports(run: Run, sender: int) -> None:
    """Ask for exports as fast as the server takes them. Each has a split of another name, so none is shared."""
    pool = urllib3.connection_from_url(run.server.url, timeout=60, retries=False)
    headers, pause = {"Authorization": f"Bearer {run.server.token}"}, [0]
    for number in run.repeat(lambda: pause[0]):
        with run.measure("Request for an export"):
            body = {"splits": {f"part{sender}-{number}": "exported@v1"}, "format": "coco", "media": True}
            answer = pool.request("POST", f"/api/v1/projects/{_PROJECT}/exports/", json=body, headers=headers)
            expect(answer.status in (202, 429), f"{answer.status} {answer.data[:150]!r}")
            run.rate_limited += answer.status == 429
            pause[0] = int(answer.headers["Retry-After"]) if answer.status == 429 else 0


def delete_exports(run: Run) -> None:
    """Keep the flood from filling the disk."""
    sec = run.client()
    for _ in run.repeat(lambda: 10):
        with run.measure("Deleting finished exports"):
            sec.delete_exports()


def run_small_jobs(run: Run, images: list[Path], folder: Path) -> None:
    """Index a folder of new images in the other project, time and again."""
    sec = run.client("quiet")
    time.sleep(5)  # The flood comes first.
    for number in run.repeat(lambda: 5):
        (new := folder / str(number)).mkdir(parents=True)
        for path in images[:IMAGES_PER_SMALL_JOB]:
            shutil.copy(path, new)
        with run.measure("Another project's small job"):
            expect(sec.index(new).added == IMAGES_PER_SMALL_JOB, "images are missing")


def probe_health(run: Run) -> None:
    for _ in run.repeat(lambda: 0.25):
        with run.measure("/healthz"), urllib3.PoolManager(timeout=60, retries=False) as pool:
            expect((status := pool.request("GET", f"{run.server.url}/healthz").status) == 200, status)


def count_exports(run: Run) -> Counter[str]:
    """Count the exports by their state, and note each job of the busy project that has failed."""
    url, states = f"{run.server.url}/api/v1/projects/{_PROJECT}/jobs/?limit=1000", Counter[str]()
    while url:
        page = urllib3.request("GET", url, headers={"Authorization": f"Bearer {run.server.token}"}).json()
        states.update(job["state"] for job in page["results"] if job["kind"] == "export")
        run.errors += [f"{job['kind']}: {job['error']}" for job in page["results"] if job["state"] == "failed"]
        url = page["next"]
    return states


def report(run: Run, seconds: float, samples: int, exports: Counter[str]) -> bool:
    """Print the results, and return whether they are within the limits."""
    health, small_job = (max(run.timings[name]) for name in ("/healthz", "Another project's small job"))
    figures: list[list[Any]] = [
        ["Errors", len(run.errors)],
        ["Slowest `/healthz`", f"{health:.2f} s"],
        ["Slowest small job of another project", f"{small_job:.1f} s"],
        [
            "Exports finished; unfinished at the end",
            f"{exports['succeeded']:,}; {exports['queued'] + exports['running']}",
        ],
        ["Exports refused with 429", f"{run.rate_limited:,}"],
        ["Samples streamed a second", f"{samples / seconds:,.0f}"],
    ]
    print_table([f"In {seconds:.0f} s", ""], figures)
    rows = [
        [name, f"{len(times):,}", format_percentiles(times), f"{max(times) * 1e3:,.0f}"]
        for name, times in sorted(run.timings.items())
        if len(times) > 1
    ]
    print_table(["Request", "Count", "Median / 95th percentile, ms", "Slowest, ms"], rows)
    for error, count in Counter(run.errors).most_common(20):
        print(f"{count} times: {error}")
    return not run.errors and health <= MAX_HEALTH_SECONDS and small_job <= MAX_SMALL_JOB_SECONDS


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--seconds", type=int, default=300, help="how long the load lasts, at least 10")
    options = parser.parse_args()
    seconds, started_at = max(10, options.seconds), time.perf_counter()
    print(describe_machine(), end="\n\n", flush=True)
    images = write_images(options.work / f"large-{IMAGES}" / "images", IMAGE_SPECS["LARGE"], IMAGES, options.photos)
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        Path(folder).chmod(0o711)  # Under root, the database's own user must be able to pass through.
        with running_server(Path(folder, "data")) as server, ThreadPoolExecutor(USERS + EXPORT_SENDERS + 5) as pool:
            sessions, shard_urls = prepare(server, images)
            print(f"The set-up took {time.perf_counter() - started_at:.0f} s.", end="\n\n", flush=True)
            run = Run(server, seconds)
            training = pool.submit(train, run)
            others = [
                pool.submit(probe_health, run),
                pool.submit(pause_downloads, run, shard_urls),
                *(pool.submit(flood_with_exports, run, sender) for sender in range(EXPORT_SENDERS)),
                pool.submit(delete_exports, run),
                pool.submit(run_small_jobs, run, images, Path(folder, "small")),
                *(pool.submit(browse_and_edit, run, number, session) for number, session in enumerate(sessions)),
            ]
            time.sleep(seconds)
            exports = count_exports(run)
            for future in others:
                future.result()
            if not report(run, seconds, training.result(), exports):
                raise SystemExit(1)


if __name__ == "__main__":
    main()
