"""Times clicks in the sidebar of a million assets, in Chromium. The first run spends 8 minutes on loading them."""

import os
import shutil
import time
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

from playwright.sync_api import Locator, Page, sync_playwright

from benchmarks.harness import argument_parser, describe_machine, print_table
from benchmarks.queries import Benchmark, query_server
from benchmarks.query_timing import median_and_95th
from benchmarks.query_workload import FILTERS, SIDEBAR

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
_TILES_WITH_FILES = 120
_WATCH = """() => {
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
    name: str
    before: str
    field: str
    target: str
    """A selector inside the field's facet."""


def _value(text: str) -> str:
    return f"label:has(span:text-is('{text}'))"


CLICKS = [
    Click("A common value", "", "weather", _value("clear")),
    Click("One of 5,000 values", "", "city", "label >> nth=0"),
    Click("A label", "", "object.label", _value("bear")),
    Click("A bin of a histogram", "", "speed", ".bins > span >> nth=5"),
    Click("A third filter, after two ranges", FILTERS["range"], "scene", _value("town")),
    Click("A value, within the same-object filter", FILTERS["same object"], "lanes", _value("2")),
    Click("Taking the only filter off", "night = true", "night", _value("true")),
]


class Clicker:
    def __init__(self, page: Page, benchmark: Benchmark) -> None:
        self._page, self._benchmark = page, benchmark
        self._devtools = page.context.new_cdp_session(page)

    def prepare(self, click: Click, photos: list[bytes]) -> None:
        """The workload's images do not exist, so those that the click brings into sight are written and read now."""
        self._open(click)
        with self._page.expect_response(lambda response: "edit=" in response.url):
            self._target(click).click()
        self._page.wait_for_load_state("networkidle")
        sec, records = self._benchmark.user.sec, []
        for query in (click.before, self._page.get_by_role("combobox").input_value()):
            for asset in sec.search(query, limit=_TILES_WITH_FILES):
                path = Path(asset["metadata"]["asset"]["uri"])
                path.parent.mkdir(exist_ok=True)
                # Bytes after a JPEG's end give each asset a digest, and so a thumbnail, of its own.
                path.write_bytes(photos[int(asset["id"]) % len(photos)] + asset["id"].encode())
                records.append({"uri": path})
        sec.add_assets(records)

    def time(self, click: Click, are_thumbnails_made: bool) -> list[float]:
        """Until grid and sidebar are painted, and until the thumbnails in sight are too."""
        self._open(click)
        self._devtools.send("Network.clearBrowserCache")
        if not are_thumbnails_made:
            for folder in (self._benchmark.server.data_dir / "store").glob("projects/*/thumbnails"):
                shutil.rmtree(folder)
        self._page.evaluate(_WATCH)
        self._target(click).click()
        seconds = self._page.evaluate("window.timed")
        query = self._page.get_by_role("combobox").input_value()
        assert query != click.before
        assert self._page.locator("#count").inner_text() == f"{self._benchmark.user.sec.count(query):,} assets"
        assert self._page.locator(".facet").count() == len(SIDEBAR)
        return seconds

    def _open(self, click: Click) -> None:
        self._page.goto(f"/projects/1m/?{urlencode({'q': click.before, 'f': SIDEBAR}, doseq=True)}")
        self._page.wait_for_function("() => [...document.images].slice(0, 30).every(image => image.complete)")
        self._target(click).scroll_into_view_if_needed()
        time.sleep(0.3)

    def _target(self, click: Click) -> Locator:
        return self._page.locator(f".facet[data-field='{click.field}']").locator(click.target)


def measure(benchmark: Benchmark, options: Namespace) -> None:
    from curation.accounts.services import first_administrator, issue_sign_in_code

    link = f"/sign-in/{issue_sign_in_code(first_administrator())}/"
    photos = [path.read_bytes() for path in sorted(options.photos.rglob("*.jpg"))]
    os.environ["DJANGO_ALLOW_ASYNC_UNSAFE"] = "1"  # Playwright runs an event loop in this thread.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=options.chromium, args=_OFFLINE)
        page = browser.new_page(base_url=benchmark.server.url, viewport={"width": 1440, "height": 900})
        page.goto(link)
        clicker = Clicker(page, benchmark)
        for click in CLICKS:
            clicker.prepare(click, photos)
        benchmark.data.settle(benchmark.size)
        rows = []
        for click in CLICKS:
            first_views = [clicker.time(click, False) for _ in range(max(2, options.runs // 3))]
            drawn, with_pictures = zip(*(clicker.time(click, True) for _ in range(options.runs)), strict=True)
            timings = (drawn, with_pictures, [seconds for _, seconds in first_views])
            rows.append([click.name, page.locator("#count").inner_text(), *map(median_and_95th, map(list, timings))])
        print(f"Chromium {browser.version}. Times are median / 95th, in ms.\n")
    print_table(["Click", "Matches", "Grid and sidebar", "With thumbnails", "With thumbnails not made yet"], rows)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.set_defaults(runs=15)
    parser.add_argument("--keep", action="store_true", help="use the million that this or the query benchmark loaded")
    parser.add_argument("--chromium", default=shutil.which("chromium"))
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    with query_server(options) as (server, data):
        measure(Benchmark(server, "1m", options, data), options)


if __name__ == "__main__":
    main()
