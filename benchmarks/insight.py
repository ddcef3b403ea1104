"""Times similarity search, duplicate grouping, splits and diffs, through the client. It takes about 20 minutes."""

import statistics
import time
from collections import Counter

import numpy as np

from benchmarks.common.cli import build_parser, describe_machine, format_percentiles, print_table, time_call
from benchmarks.queries.projects import QueryServer, running_query_server
from benchmarks.queries.workload import FILTERS, build_record, build_uri
from scenebox.clients import SceneEngineClient

VERSIONED_ASSETS = 500_000
EMBEDDED_ASSETS = 200_000
DIMENSIONS = 384
TOP = 50
_VECTOR_CLUSTERS = 200
_HASH_BITS = 256
_MAX_HASH_DISTANCE = 48
_PLANTED_COPIES = 20_000
_LARGE_GROUP_SIZE = 5_000
_LARGE_GROUP_DISTANCE = 16
_EDITS = 5_000


def load_project(query_server: QueryServer, name: str, count: int) -> SceneEngineClient:
    query_server.load_project(name, count)
    query_server.database.wait_for_cache(name)
    return query_server.client(name)


def wait_until_idle(query_server: QueryServer, project: str) -> None:
    """Let PostgreSQL and the refresher finish their work, so that it does not run beside a timing."""
    query_server.database.vacuum()
    query_server.database.wait_for_cache(project)


def get_matching_ids(sec: SceneEngineClient, query: str) -> np.ndarray:
    return np.array(sec.assets_in_set(sec.create_set(f"matches {time.time_ns()}", query)), np.int64)


def time_similarity(query_server: QueryServer, sec: SceneEngineClient, runs: int) -> None:
    """Time searches among clustered random vectors under each filter, and compare them with an exact ranking."""
    rng = np.random.default_rng(0)
    ids = get_matching_ids(sec, "")
    centres = rng.standard_normal((_VECTOR_CLUSTERS, DIMENSIONS), np.float32)
    vectors = centres[rng.integers(0, _VECTOR_CLUSTERS, len(ids))]
    vectors += rng.standard_normal(vectors.shape, np.float32)
    first_id = str(ids[0])
    other_timings = {"Adding the vectors": time_call(sec.add_embeddings, map(str, ids), vectors)}
    wait_until_idle(query_server, sec.project)
    other_timings["The first search, which fills the cache"] = time_call(sec.similar, first_id)

    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    rows = []
    for name, query in FILTERS.items():
        matches = np.searchsorted(ids, get_matching_ids(sec, query))
        examples = rng.choice(len(ids), runs, replace=False).tolist()
        seconds, answers = [], []
        for example in examples:
            started_at = time.perf_counter()
            answers.append(sec.similar(str(ids[example]), query=query, limit=TOP))
            seconds.append(time.perf_counter() - started_at)
        scores = vectors[matches].astype(np.float64) @ vectors[examples].T
        recalls = []
        for column, (example, answer) in enumerate(zip(examples, answers, strict=True)):
            ranked = matches[np.argsort(-scores[:, column])]
            expected = set(ids[ranked[ranked != example][:TOP]].tolist())
            recalls.append(len(expected & {int(asset["id"]) for asset in answer}) / len(expected))
        rows.append([name, f"{len(matches):,}", format_percentiles(seconds), f"{statistics.mean(recalls):.1%}"])
    print_table(["Filter", "Matches", f"Top {TOP}, ms", "Recall"], rows)

    sec.add_embeddings([first_id], vectors[1:2])
    other_timings["The first search after a write"] = time_call(sec.similar, first_id)
    other_timings["Picking the 1,000 most diverse"] = time_call(sec.pick_diverse, "diverse", 1_000)
    other_timings["Making the map"] = time_call(sec.embedding_map)
    rows = [[name, f"{seconds:.1f}"] for name, seconds in other_timings.items()]
    print_table([f"With {len(ids):,} vectors", "s"], rows)


def time_duplicates(query_server: QueryServer, sec: SceneEngineClient) -> None:
    """Time the grouping of random hashes, among which copies are planted at every distance up to the limit.

    One hash has thousands of copies, as the frames of a camera that stands still would.
    """
    rng = np.random.default_rng(1)
    ids = get_matching_ids(sec, "")
    bits = rng.integers(0, 2, (len(ids), _HASH_BITS), np.uint8)
    # The first rows become the copies. Each has its original's row, and the number of bits in which it differs.
    copy_count = _PLANTED_COPIES + _LARGE_GROUP_SIZE
    planted = np.arange(_PLANTED_COPIES)
    originals = np.concatenate([len(ids) - 1 - planted, np.full(_LARGE_GROUP_SIZE, copy_count)])
    distances = np.concatenate([1 + planted % _MAX_HASH_DISTANCE, np.full(_LARGE_GROUP_SIZE, _LARGE_GROUP_DISTANCE)])
    flipped_bits = np.argsort(rng.random((copy_count, _HASH_BITS))) < distances[:, None]
    bits[:copy_count] = bits[originals] ^ flipped_bits
    properties = {
        asset_id: {"phash": packed.tobytes().hex(), "contrast": 0.2}
        for asset_id, packed in zip(ids.tolist(), np.packbits(bits, axis=1), strict=True)
    }
    query_server.database.write_properties(sec.project, properties)
    wait_until_idle(query_server, sec.project)

    seconds = time_call(sec.enrich)
    group_by_id = {int(asset_id): number for number, group in enumerate(sec.duplicate_groups()) for asset_id in group}
    pairs = zip(ids[:copy_count].tolist(), ids[originals].tolist(), strict=True)
    is_found = [group_by_id.get(copy, -1) == group_by_id.get(original) for copy, original in pairs]
    wrongly_grouped = sum(size - 1 for size in Counter(group_by_id.values()).values()) - sum(is_found)
    row = [f"{len(ids):,}", f"{seconds:.1f}", f"{statistics.mean(is_found):.2%}", wrongly_grouped]
    print_table(["Hashes", "Grouping and writing the groups, s", "Copies found", "Wrongly grouped"], [row])


def commit_versions(query_server: QueryServer, sec: SceneEngineClient) -> None:
    """Commit all assets as v1, with a few of them edited as v2, and with all of them changed as v3."""
    sec.commit_set(sec.create_set("all", "", live=True))
    edited_numbers = range(0, VERSIONED_ASSETS, VERSIONED_ASSETS // _EDITS)
    records = ({"uri": build_uri(query_server.image_root, n), **build_record(n, edition=1)} for n in edited_numbers)
    sec.add_assets(records, probe=False)
    sec.commit_set("all")
    properties = {asset_id: {"brightness": 0.5} for asset_id in get_matching_ids(sec, "").tolist()}
    query_server.database.write_properties(sec.project, properties)
    sec.commit_set("all")


def time_diffs(query_server: QueryServer, sec: SceneEngineClient) -> None:
    wait_until_idle(query_server, sec.project)
    rows = []
    for name, version in {f"{_EDITS:,} edited": "all@v2", "All changed": "all@v3"}.items():
        fresh_seconds = []
        for _ in range(3):
            query_server.database.delete_stored_diffs()
            fresh_seconds.append(time_call(sec.diff_versions, "all@v1", version))
        started_at = time.perf_counter()
        diff = sec.diff_versions("all@v1", version)
        stored_seconds = time.perf_counter() - started_at
        rows.append([name, ", ".join(f"{seconds:.1f}" for seconds in fresh_seconds), f"{stored_seconds:.1f}", diff])
    print_table([f"Diff of {VERSIONED_ASSETS:,} assets", "s", "Asked again, s", "Result"], rows)


def time_splits(sec: SceneEngineClient) -> None:
    rows = []
    for name, group_by in {"By label": None, "By label, keeping 5,000 cities together": "city"}.items():
        started_at = time.perf_counter()
        split = sec.split_set("all", {"train": 0.8, "val": 0.2}, group_by, "label")
        rows.append([name, f"{time.perf_counter() - started_at:.1f}", split.ratios])
    print_table([f"Split of {VERSIONED_ASSETS:,} assets", "s", "Ratios"], rows)


def main() -> None:
    parser = build_parser(__doc__)
    parser.set_defaults(runs=30)
    parser.add_argument("--keep", action="store_true", help="time only the diffs, on an earlier run's versions")
    options = parser.parse_args()
    print(describe_machine(), end="\n\n")
    with running_query_server(options, "insight") as query_server:
        if options.keep:
            time_diffs(query_server, query_server.client("versions"))
            return
        sec = load_project(query_server, "vectors", EMBEDDED_ASSETS)
        time_similarity(query_server, sec, options.runs)
        time_duplicates(query_server, sec)
        sec = load_project(query_server, "versions", VERSIONED_ASSETS)
        commit_versions(query_server, sec)
        time_diffs(query_server, sec)
        time_splits(sec)


if __name__ == "__main__":
    main()
