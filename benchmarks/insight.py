"""Times similarity search, duplicate grouping, splits and diffs, through the client. It takes about 20 minutes."""

import statistics
import time
from argparse import Namespace
from collections import Counter
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks.harness import RunningServer, argument_parser, describe_machine, print_table
from benchmarks.queries import query_server
from benchmarks.query_timing import median_and_95th, timed
from benchmarks.query_workload import FILTERS, record
from scenebox.clients import SceneEngineClient

ASSETS, SEARCHED, DIMENSIONS, TOP = 500_000, 200_000, 384, 50
_CLUSTERS, _PLANTED, _CROWD, _EDITS = 200, 20_000, 5_000, 5_000


def loaded(server: RunningServer, options: Namespace, data: ModuleType, name: str, count: int) -> SceneEngineClient:
    (root := Path(options.work, "absent-images")).mkdir(exist_ok=True)
    (sec := server.new_project(name)).add_source(root)
    data.load(name, count)
    at_rest(data, name)
    return sec


def at_rest(data: ModuleType, name: str) -> None:
    data.tidy_database()
    data.settle(name)


def ids_matching(sec: SceneEngineClient, query: str) -> np.ndarray:
    return np.array(sec.assets_in_set(sec.create_set(f"matches {time.time_ns()}", query)), np.int64)


def similarity(sec: SceneEngineClient, data: ModuleType, runs: int) -> None:
    random, ids = np.random.default_rng(0), ids_matching(sec, "")
    vectors = random.standard_normal((_CLUSTERS, DIMENSIONS), np.float32)[random.integers(0, _CLUSTERS, len(ids))]
    vectors += random.standard_normal(vectors.shape, np.float32)
    others = [["Adding the vectors", timed(lambda: sec.add_embeddings(map(str, ids), vectors))]]
    at_rest(data, sec.project)
    others.append(["The first search, which fills the cache", timed(lambda: sec.similar(str(ids[0])))])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = []
    for name, query in FILTERS.items():
        matches, answers = np.searchsorted(ids, ids_matching(sec, query)), {}
        examples = random.choice(len(ids), runs, replace=False).tolist()
        seconds = [
            timed(lambda: answers.update({row: sec.similar(str(ids[row]), query=query, limit=TOP)}))  # noqa: B023
            for row in examples
        ]
        scores, recalls = vectors[matches].astype(np.float64) @ vectors[examples].T, []
        for column, row in enumerate(examples):
            ranked = matches[np.argsort(-scores[:, column])]
            right = set(ids[ranked[ranked != row][:TOP]].tolist())
            recalls.append(len(right & {int(found["id"]) for found in answers[row]}) / len(right))
        rows.append([name, f"{len(matches):,}", median_and_95th(seconds), f"{statistics.mean(recalls):.1%}"])
    print_table(["Filter", "Matches", f"Top {TOP}, ms", "Recall"], rows)
    sec.add_embeddings([str(ids[0])], vectors[1:2])
    others.append(["The first search after a write", timed(lambda: sec.similar(str(ids[0])))])
    others.append(["Picking the 1,000 most diverse", timed(lambda: sec.pick_diverse("diverse", 1_000))])
    others.append(["Making the map", timed(sec.embedding_map)])
    print_table([f"With {len(ids):,} vectors", "s"], [[name, f"{seconds:.1f}"] for name, seconds in others])


def duplicates(sec: SceneEngineClient, data: ModuleType) -> None:
    """Random hashes, with copies at every distance up to the limit, and a crowd as from a camera that stands still."""
    random, ids = np.random.default_rng(1), ids_matching(sec, "")
    bits = random.integers(0, 2, (len(ids), 256), np.uint8)
    distances = np.concatenate([1 + np.arange(_PLANTED) % 48, np.full(_CROWD, 16)])
    originals = np.concatenate([len(ids) - 1 - np.arange(_PLANTED), np.full(_CROWD, len(distances))])
    bits[: len(distances)] = bits[originals] ^ (np.argsort(random.random((len(distances), 256))) < distances[:, None])
    hashes = (row.tobytes().hex() for row in np.packbits(bits, axis=1))
    data.add_facts(
        sec.project, {id_: {"phash": each, "contrast": 0.2} for id_, each in zip(ids.tolist(), hashes, strict=True)}
    )
    at_rest(data, sec.project)
    seconds = timed(sec.enrich)
    group_of = {int(id_): number for number, group in enumerate(sec.duplicate_groups()) for id_ in group}
    pairs = zip(ids[: len(distances)].tolist(), ids[originals].tolist(), strict=True)
    found = [group_of.get(copy, -1) == group_of.get(original) for copy, original in pairs]
    wrong = sum(size - 1 for size in Counter(group_of.values()).values()) - sum(found)
    row = [f"{len(ids):,}", f"{seconds:.1f}", f"{statistics.mean(found):.2%}", wrong]
    print_table(["Hashes", "Grouping and writing the groups, s", "Copies found", "Wrongly grouped"], [row])


def commit_versions(sec: SceneEngineClient, data: ModuleType, root: str) -> None:
    sec.commit_set(sec.create_set("all", "", live=True))
    sec.add_assets(({"uri": data.uri_of(root, n), **record(n, 1)} for n in range(0, ASSETS, ASSETS // _EDITS)), False)
    sec.commit_set("all")
    data.add_facts(sec.project, {id_: {"brightness": 0.5} for id_ in ids_matching(sec, "").tolist()})
    sec.commit_set("all")


def diffs(sec: SceneEngineClient, data: ModuleType) -> None:
    at_rest(data, sec.project)
    rows = []
    for name, new in {f"{_EDITS:,} edited": "all@v2", "All changed": "all@v3"}.items():
        seconds = []
        for _ in range(3):
            data.forget_diffs()
            seconds.append(timed(lambda: sec.diff_versions("all@v1", new)))  # noqa: B023
        started, diff = time.perf_counter(), sec.diff_versions("all@v1", new)
        rows.append([name, ", ".join(f"{each:.1f}" for each in seconds), f"{time.perf_counter() - started:.1f}", diff])
    print_table([f"Diff of {ASSETS:,} assets", "s", "Asked again, s", "Result"], rows)


def splits(sec: SceneEngineClient) -> None:
    rows = []
    for name, group_by in {"By label": None, "By label, keeping 5,000 cities together": "city"}.items():
        started, split = time.perf_counter(), sec.split_set("all", {"train": 0.8, "val": 0.2}, group_by, "label")
        rows.append([name, f"{time.perf_counter() - started:.1f}", split.ratios])
    print_table([f"Split of {ASSETS:,} assets", "s", "Ratios"], rows)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.set_defaults(runs=30)
    parser.add_argument("--keep", action="store_true", help="time only the diffs, on an earlier run's versions")
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    with query_server(options, "insight") as (server, data):
        if options.keep:
            diffs(SceneEngineClient(server.token, server.url, "versions"), data)
            return
        sec = loaded(server, options, data, "vectors", SEARCHED)
        similarity(sec, data, options.runs)
        duplicates(sec, data)
        sec = loaded(server, options, data, "versions", ASSETS)
        commit_versions(sec, data, str(options.work / "absent-images"))
        diffs(sec, data)
        splits(sec)


if __name__ == "__main__":
    main()
