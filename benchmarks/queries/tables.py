"""Times `to_arrow` and `to_pandas` beside `search`, whose values they must repeat."""

import statistics
import time
from typing import Any

from benchmarks.common.cli import print_table, time_call
from scenebox.clients import SceneEngineClient

_SINGLE_VALUES = ["weather", "speed", "taken", "serial", "lanes"]
_WITH_A_LIST = [*_SINGLE_VALUES[:4], "hazards"]
_OF_OBJECTS = ["object.label", "object.confidence", "object.area", "object.occluded", "weather"]
_SEARCHED_SHARE = 0.25
"""`search` takes equally long for each page, so it is timed on this share of the rows and scaled."""
_RUNS = 3


def time_tables(sec: SceneEngineClient) -> None:
    count = sec.count()
    searched = int(count * _SEARCHED_SHARE)
    names = list(dict.fromkeys(_SINGLE_VALUES + _WITH_A_LIST))
    started_at = time.perf_counter()
    rows = [(asset["id"], *map(asset["metadata"].get, names)) for asset in sec.search(limit=searched)]
    measured = time.perf_counter() - started_at
    search_seconds = measured * count / searched

    expected: dict[str, Any] = dict(zip(["asset.id", *names], map(list, zip(*rows, strict=True)), strict=True))
    found = sec.to_arrow(fields=names).slice(0, searched).to_pydict()
    found["taken"] = [moment.strftime("%Y-%m-%dT%H:%M:%SZ") for moment in found["taken"]]
    assert found == expected
    del rows, expected, found

    cases = [
        ("`to_arrow`, five fields", sec.to_arrow, _SINGLE_VALUES, "asset"),
        ("`to_pandas`, five fields", sec.to_pandas, _SINGLE_VALUES, "asset"),
        ("`to_arrow`, five fields of which one is a list", sec.to_arrow, _WITH_A_LIST, "asset"),
        (f"`to_arrow`, five fields of {sec.count(unit='object'):,} objects", sec.to_arrow, _OF_OBJECTS, "object"),
    ]
    table = [[f"`search`, scaled from {measured:.1f} s for the first {searched:,}", f"{search_seconds:.1f}", ""]]
    for name, call, fields, unit in cases:
        seconds = statistics.median(time_call(call, fields=fields, unit=unit) for _ in range(_RUNS))
        table.append([name, f"{seconds:.2f}", f"1/{search_seconds / seconds:.0f}" if unit == "asset" else ""])
    print_table([f"All {count:,} assets", "s", "Share of `search`"], table)
