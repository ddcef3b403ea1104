"""`to_arrow` and `to_pandas`. The in-process server answers by SQL, and from the cache for a version."""

import http.server
import io
import json
import sys
import threading
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest
import requests

from curation.query.columnar.compaction import refresh_cache
from curation.query.tables import columns, from_documents, writing
from scenebox import InvalidInput, QueryError, SceneBoxError, SceneBoxWarning
from scenebox.clients import SceneEngineClient, transport
from scenebox.constants import ARROW_CONTENT_TYPE
from scenebox.errors import Unavailable
from tests.support.images import write_images
from tests.support.queries import add_records, only_cache, only_sql, read_table

BIG = 2**53 + 1
JSON = pa.json_()
NOON = datetime(2024, 7, 1, 12)
# Each field has its three values, its column's type, and what the column holds if that is not those values.
CASES = {
    "text": (["a", "", None], pa.string()),
    "flag": ([True, None, False], pa.bool_()),
    "whole": ([1, None, -(2**53) + 1], pa.int64()),
    "number": ([1, 2.5, None], pa.float64()),
    "round": ([1.0, 2.0, None], pa.float64()),
    "vast": ([1e23, 0.1, None], pa.float64()),
    "big": ([BIG, None, 7], pa.int64()),
    "below": ([-BIG, None, 2**63 - 1], pa.int64()),
    "too_big": ([2**64 + 1, 1, None], JSON),
    "big_and_float": ([BIG, 0.5, None], JSON),
    "mixed": ([1, "1", True], JSON),
    "true_and_one": ([True, 1, None], JSON),
    "list": ([["b", "a", "b"], [], None], pa.list_(pa.string())),
    "list_of_one": ([["a"], ["b"], ["c"]], pa.list_(pa.string())),
    "list_or_not": ([["a"], "a", None], JSON),
    "big_list": ([[BIG, None], [], None], pa.list_(pa.int64())),
    "grid": ([[[1, 2.5], []], None, [[3]]], pa.list_(pa.list_(pa.float64()))),
    "people": ([[{"name": "x"}, {"age": 3}], [], None], JSON),
    "object_or_not": ([{"a": 1}, 2, None], JSON),
    "day": (["2024-07-01", None, "0001-01-01"], pa.date32(), [date(2024, 7, 1), None, date(1, 1, 1)]),
    "clock": (["2024-07-01 12:00", "2024-07-01", None], pa.timestamp("us"), [NOON, NOON.replace(hour=0), None]),
    "moment": (
        ["2024-07-01T14:00:00+02:00", "2024-07-01T12:00", "2024-07-01T07:00:00.000-05"],
        pa.timestamp("us", "UTC"),
        [NOON.replace(tzinfo=UTC)] * 3,
    ),
    "fine": (["1970-01-01T00:00:00.123456789Z", None, None], pa.timestamp("ns", "UTC"), [123456789, None, None]),
    "fine_and_far": (["1970-01-01T00:00:00.123456789Z", "2999-01-01", None], pa.string()),
    "day_or_word": (["2024-07-01", "soon", None], pa.string()),
    "long": (["x" * 5_000, "y", None], pa.string()),
}
ODD_KEYS = {
    "Odd name": "Odd name",
    "a.b": "`a.b`",
    "asset.id": "`asset.id`",
    "": "``",
    " lead": "` lead`",
    "tick`": "`tick```",
    "not": "not",
    "true": "true",
    "100%s {}'\"\\é": "100%s {}'\"\\é",
}
CAR = {"label": "car", "bbox": [1, 2, 3, 4], "attributes": {"width": "wide", "id": 7, "seats": [1, 2]}}
DATED = {"label": "2024-01-01", "cuboid": {"center": [3, 4, 0], "size": [1, 2, 3]}}


def build_records():
    records = []
    for row in range(3):
        metadata = {name: values[row] for name, (values, *_) in CASES.items() if values[row] is not None or row == 1}
        metadata |= {key: f"{key}{row}" for key in ODD_KEYS} | {"a": {"b": row}, "object": {"label": "mine"}}
        records.append({"metadata": metadata, "annotations": [[CAR, DATED], [], [CAR]][row]})
    return records


def check_cases(table):
    for name, (values, arrow_type, *converted) in CASES.items():
        assert table[name].type == arrow_type, name
        if arrow_type == JSON:
            assert repr([text and json.loads(text) for text in table[name].to_pylist()]) == repr(values), name
        else:
            assert table[name].combine_chunks().equals(pa.array(converted[0] if converted else values, arrow_type)), (
                name
            )
    for key, name in ODD_KEYS.items():
        assert table[name].to_pylist() == [f"{key}{row}" for row in range(3)]
    assert table["a.b"].to_pylist() == [0, 1, 2]
    assert not {"a", "people.name", "object_or_not.a"} & set(table.column_names)


@pytest.fixture(scope="module")
def filled(server, tmp_path_factory):
    """Return a client of a project whose assets have `CASES`, and are all in the version all@v1."""
    server.resume()
    sec, folder = server.new_project("tables"), tmp_path_factory.mktemp("tables")
    sec.add_source(folder)
    records = zip(write_images(folder, 3), build_records(), strict=True)
    sec.create_set("all", ids=sec.add_assets({"uri": image, **record} for image, record in records))
    sec.commit_set("all")
    return sec


def test_both_engines_give_each_column_the_type_that_holds_it_exactly(project):
    add_records(project, enumerate(build_records()))
    refresh_cache(project.pk)
    for engine in (only_cache, only_sql):
        with engine():
            check_cases(read_table(project))


def test_a_version_gives_the_same_table_and_keeps_it(filled):
    tables = {unit: filled.to_arrow(unit=unit) for unit in ("asset", "object")}
    check_cases(tables["asset"])
    assert tables["asset"].column_names[0] == "asset.id"
    ids = tables["asset"]["asset.id"].to_pylist()
    assert ids == [asset["id"] for asset in filled.search()]
    filled.set_values("whole", {ids[0]: "changed"})
    assert filled.to_arrow(fields=["whole"])["whole"].type == JSON
    for unit, table in tables.items():
        assert filled.to_arrow(unit=unit, version="all@v1").equals(table)
    filled.set_values("whole", {ids[0]: 1})


def test_pandas_loses_no_digit_beside_a_missing_value(filled):
    frame = filled.to_pandas()
    for name, (values, _, *converted) in CASES.items():
        if not converted:
            found = [
                None if gap else value for value, gap in zip(frame[name].tolist(), frame[name].isna(), strict=True)
            ]
            assert found == values, name
    assert [str(frame[name].dtype) for name in ("big", "flag", "number")] == ["Int64", "boolean", "float64"]
    assert (frame["moment"][0], frame["clock"][0], frame["day"][0].day) == (NOON.replace(tzinfo=UTC), NOON, 1)
    assert frame["fine"][0].nanosecond == 789


@pytest.mark.parametrize("version", [None, "all@v1"])
def test_objects_have_a_row_each_or_a_list_on_their_asset(filled, version):
    found = list(filled.search_objects())
    table = filled.to_arrow(unit="object", version=version).to_pydict()
    assert table["asset.id"] == [each["asset_id"] for each in found]
    for name in ("id", "label", "type", "source", "confidence", "bbox"):
        assert table[f"object.{name}"] == [each["annotation"].get(name) for each in found]
    assert (table["object.width"], table["object.attributes.width"]) == ([3, None, 3], ["wide", None, "wide"])
    assert (table["object.attributes.id"], table["object.seats"]) == ([7, None, 7], [[1, 2], None, [1, 2]])
    assert (table["`object`.label"], table["a.b"], table["list_of_one"]) == (
        ["mine"] * 3,
        [0, 0, 2],
        [["a"], ["a"], ["c"]],
    )

    cuboids = filled.to_arrow(
        'object(type = "cuboid")', ["label", "cuboid.distance", "label"], "object", version=version
    )
    assert cuboids.drop_columns("asset.id").to_pydict() == {"label": ["2024-01-01"], "cuboid.distance": [5]}
    lists = filled.to_arrow(fields=["object.area", "people.name"], version=version).to_pydict()
    assert (lists["object.area"], lists["people.name"]) == ([[12, None], [], [12]], [["x", None], None, None])
    assert filled.to_arrow('object(label = "car")', "object.type", version=version)[1].to_pylist() == [["box"]] * 2


def test_a_query_narrows_a_mixed_column_and_an_empty_table_keeps_its_types(filled):
    assert filled.to_arrow("a.b = 0", ["mixed", "text"]).schema.types == [pa.string(), pa.int64(), pa.string()]
    with pytest.warns(SceneBoxWarning, match="car"):
        empty = filled.to_arrow('object(label = "Car")', ["big", "list", "asset.duration"])
    assert (len(empty), empty.schema.types[1:]) == (0, [pa.int64(), pa.list_(pa.string()), pa.null()])
    assert filled.to_pandas("a.b > 5", ["big", "list", "mixed"]).shape == (0, 4)


def test_bad_requests_say_what_to_do(filled, monkeypatch):
    with pytest.raises(QueryError, match="text"):
        filled.to_arrow(fields=["txet"])
    with pytest.raises(QueryError, match=r"object\.seats"):
        filled.to_arrow(fields=["seats"])
    with pytest.raises(InvalidInput, match="unit"):
        filled.to_arrow(unit="frame")
    monkeypatch.setattr(writing, "MAX_SECONDS", 0)
    with pytest.raises(InvalidInput, match="fewer fields"):
        filled.to_arrow()
    monkeypatch.setattr(columns, "MAX_COLUMNS", 5)
    with pytest.raises(InvalidInput, match="Name some"):
        filled.to_arrow()
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(SceneBoxError, match=r"needs pandas.*\[tables\]"):
        filled.to_pandas()


def test_a_write_in_the_middle_does_not_reach_the_table(filled, monkeypatch):
    ids = [asset["id"] for asset in filled.search()]
    read_live = from_documents._read_live

    def write_and_read(fields, wanted):
        filled.set_values("edition", dict.fromkeys(ids, wanted[0]))
        return read_live(fields, wanted)

    filled.set_values("edition", dict.fromkeys(ids, 0))
    monkeypatch.setattr(from_documents, "_ASSETS_PER_STATEMENT", 1)
    monkeypatch.setattr(from_documents, "_read_live", write_and_read)
    assert filled.to_arrow(fields=["edition"])["edition"].to_pylist() == [0, 0, 0]
    assert filled.count(f"edition = {ids[-1]}") == 3
    for asset_id in ids:
        filled.update_metadata(asset_id, {}, remove=["edition"])


def test_predictions_the_trash_and_an_evaluations_outcomes(sec, tmp_path):
    sec.add_source(tmp_path)
    box = {"label": "car", "bbox": [1, 2, 9, 9]}
    ids = sec.add_assets({"uri": image, "annotations": [box]} for image in write_images(tmp_path, 3))
    sec.create_set("val", ids=ids)
    sec.commit_set("val")
    sec.add_predictions("model", {ids[0]: [box | {"confidence": 0.5, "pose": 1.5}], ids[1]: [], ids[2]: []})
    query = f'object(in_evaluation("{sec.evaluate("val", "model").name}"))'
    sec.delete_assets(ids=ids[2:])
    assert sec.to_arrow(fields=["object.source"])[1].to_pylist() == [["ground_truth"]] * 2
    assert len(sec.to_arrow(unit="object", predictions=True)) == 3
    for version in (None, "val@v1"):
        found = [each["annotation"] for each in sec.search_objects(query, version=version)]
        table = sec.to_arrow(query, ["outcome", "iou", "id", "pose"], "object", version=version).to_pydict()
        assert {"tp", "fn"} == set(table["outcome"])
        for name in ("outcome", "iou", "id"):
            assert table[name] == [each[name] for each in found]
        assert table["pose"] == [each["attributes"].get("pose") for each in found]


def test_single_values_come_from_the_cache_and_no_batch_outgrows_its_budget(project, monkeypatch):
    metadata = {"n": BIG, "day": "2024-01-01", "text": "x" * 1_000, "long": "y" * 10_000}
    add_records(project, [(number, {"metadata": metadata, "annotations": [CAR] * 20}) for number in range(10)])
    refresh_cache(project.pk)
    monkeypatch.setattr(writing, "_BYTES_PER_BATCH", 40_000)
    monkeypatch.setattr(from_documents, "_BYTES_PER_BATCH", 5_000)
    with only_cache():
        tables = [read_table(project, "", ["long", "text"], "object")]
        monkeypatch.delattr(writing, "read_columns")
        tables.append(read_table(project, "", ["n", "day", "text", "object.label", "object.area"], "object"))
    for table in tables:
        assert len(table) == 200
        assert max(batch.nbytes for batch in table.to_batches()) < 50_000


@pytest.mark.parametrize("states_length", [True, False])
def test_a_cut_connection_raises(server, filled, states_length, monkeypatch):
    headers = {"Authorization": f"Bearer {server.token}", "Accept": ARROW_CONTENT_TYPE}
    data = requests.post(f"{server.url}/api/v1/projects/tables/table/", json={}, headers=headers).content
    assert len(pa.ipc.open_file(io.BytesIO(data)).read_all()) == 3

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Type", ARROW_CONTENT_TYPE)
            if states_length:
                self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data[:-20])

    monkeypatch.setattr(transport, "_PAUSES_BETWEEN_ATTEMPTS", ())
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as cutting:
        thread = threading.Thread(target=cutting.handle_request)
        thread.start()
        with pytest.raises(Unavailable, match="IncompleteRead" if states_length else "cut short"):
            SceneEngineClient("token", f"http://127.0.0.1:{cutting.server_port}").to_arrow()
        thread.join()
