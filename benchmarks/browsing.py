"""Times clicks in the sidebar of a million assets, in Chromium. The first run spends 8 minutes on loading them."""

import os
import shutil
import time
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from playwright.sync_api import Locator, Page, sync_playwright

from benchmarks.common.cli import build_parser, describe_machine, format_percentiles, print_table
from benchmarks.queries.projects import QueryServer, running_query_server
from benchmarks.queries.workload import FILTERS, SIDEBAR

_PROJECT = "1m"
_OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_TILES_WITH_FILES = 120
# This script starts a clock at the next click. `window.timed` then resolves to the fields of a `ClickTiming`.
_START_CLOCK = """() => {
    window.timed = new Promise(report => {
        const painted = () => new Promise(done => requestAnimationFrame(() => setTimeout(done)));
        let start;
        addEventListener("pointerup", event => (start = event.timeStamp), {capture: true, once: true});
        const next = name => new Promise(done => document.addEventListener(name, done, {once: true}));
        Promise.all([next("results"), next("facets")]).then(async () => {
            await painted();
            const drawn = performance.now() - start;
            const inSight = [...grid.children].filter(tile => tile.getBoundingClientRect().top < innerHeight);
            await Promise.all(inSight.map(tile => tile.querySelector("img").decode()));
            await painted();
            report([drawn / 1000, (performance.now() - start) / 1000]);
        });
    });
}"""


@dataclass(frozen=True)
class Click:
    """A click in the sidebar.

    Attributes:
        name: The title of its row in the results.
        before: The query that the page shows before the click.
        field: The field whose facet is clicked.
        target: The selector of what is clicked, inside that facet.
    """

    name: str
    before: str
    field: str
    target: str


class ClickTiming(NamedTuple):
    """The seconds until the grid and the sidebar are painted, and until the thumbnails in sight are too."""

    grid: float
    thumbnails: float


def _value_selector(text: str) -> str:
    return f"label:has(span:text-is('{text}'))"


CLICKS = [
    Click("A common value", "", "weather", _value_selector("clear")),
    Click("One of 5,000 values", "", "city", "label >> nth=0"),
    Click("A label", "", "object.label", _value_selector("bear")),
    Click("A bin of a histogram", "", "speed", ".bins > span >> nth=5"),
    Click("A third filter, after two ranges", FILTERS["range"], "scene", _value_selector("town")),
    Click("A value, within the same-object filter", FILTERS["same object"], "lanes", _value_selector("2")),
    Click("Taking the only filter off", "night = true", "night", _value_selector("true")),
]


class Clicker:
    """Makes and times clicks on one page."""

    def __init__(self, page: Page, query_server: QueryServer) -> None:
        self._page = page
        self._sec = query_server.client(_PROJECT)
        self._store = query_server.server.data_dir / "store"
        self._devtools = page.context.new_cdp_session(page)

    def prepare(self, click: Click, photos: list[bytes]) -> None:
        """Write and index the images that the click brings into sight, because the workload's assets have none."""
        self._open(click)
        with self._page.expect_response(lambda response: "edit=" in response.url):
            self._target(click).click()
        self._page.wait_for_load_state("networkidle")
        records = []
        for query in (click.before, self._page.get_by_role("combobox").input_value()):
            for asset in self._sec.search(query, limit=_TILES_WITH_FILES):
                path = Path(asset["metadata"]["asset"]["uri"])
                path.parent.mkdir(exist_ok=True)
                # Bytes after a JPEG's end give each asset a digest, and so a thumbnail, of its own.
                path.write_bytes(photos[int(asset["id"]) % len(photos)] + asset["id"].encode())
                records.append({"uri": path})
        self._sec.add_assets(records)

    def time(self, click: Click, keep_thumbnails: bool) -> ClickTiming:
        """Time a click with an empty browser cache. Without `keep_thumbnails`, the server must make them anew."""
        self._open(click)
        self._devtools.send("Network.clearBrowserCache")
        if not keep_thumbnails:
            for folder in self._store.glob("projects/*/thumbnails"):
                shutil.rmtree(folder)
        self._page.evaluate(_START_CLOCK)
        self._target(click).click()
        timing = ClickTiming(*self._page.evaluate("window.timed"))
        query = self._page.get_by_role("combobox").input_value()
        assert query != click.before
        assert self._page.locator("#count").inner_text() == f"{self._sec.count(query):,} assets"
        assert self._page.locator(".facet").count() == len(SIDEBAR)
        return timing

    def _open(self, click: Click) -> None:
        self._page.goto(f"/projects/{_PROJECT}/?{urlencode({'q': click.before, 'f': SIDEBAR}, doseq=True)}")
        self._page.wait_for_function("() => [...document.images].slice(0, 30).every(image => image.complete)")
        self._target(click).scroll_into_view_if_needed()
        time.sleep(0.3)

    def _target(self, click: Click) -> Locator:
        return self._page.locator(f".facet[data-field='{click.field}']").locator(click.target)


def time_clicks(query_server: QueryServer, options: Namespace) -> None:
    # This can be imported only once Django is set up.
    from curation.accounts.services import first_administrator, issue_sign_in_code

    link = f"/sign-in/{issue_sign_in_code(first_administrator())}/"
    photos = [path.read_bytes() for path in sorted(options.photos.rglob("*.jpg"))]
    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"  # Playwright runs an event loop in this thread.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=options.chromium, args=_OFFLINE_FLAGS)
        page = browser.new_page(base_url=query_server.server.url, viewport={"width": 1440, "height": 900})
        page.goto(link)
        clicker = Clicker(page, query_server)
        for click in CLICKS:
            clicker.prepare(click, photos)
        query_server.database.wait_for_cache(_PROJECT)
        rows = []
        for click in CLICKS:
            first_views = [clicker.time(click, keep_thumbnails=False) for _ in range(max(2, options.runs // 3))]
            later_views = [clicker.time(click, keep_thumbnails=True) for _ in range(options.runs)]
            columns = [
                [timing.grid for timing in later_views],
                [timing.thumbnails for timing in later_views],
                [timing.thumbnails for timing in first_views],
            ]
            rows.append([click.name, page.locator("#count").inner_text(), *map(format_percentiles, columns)])
        print(f"Chromium {browser.version}. Times are median / 95th, in ms.\n")
    print_table(["Click", "Matches", "Grid and sidebar", "With thumbnails", "With thumbnails not made yet"], rows)


def main() -> None:
    parser = build_parser(__doc__)
    parser.set_defaults(runs=15)
    parser.add_argument("--keep", action="store_true", help="use the million that this or the query benchmark loaded")
    parser.add_argument("--chromium", default=shutil.which("chromium") or shutil.which("chromium-headless-shell"))
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    with running_query_server(options) as query_server:
        query_server.prepare_size(_PROJECT)
        time_clicks(query_server, options)


if __name__ == "__main__":
    main()
