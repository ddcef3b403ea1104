"""The members of WebDataset tars and of Parquet files are assets, which are read where they lie."""

import gzip
import hashlib
import io
import shutil

import numpy as np
import pyarrow as pa
import pytest
import urllib3
from PIL import Image

from curation.assets import previews
from curation.assets.models import Asset
from curation.indexing.containers import steps, tars
from curation.indexing.containers.parquet_files import ImageTable
from curation.storage import Folder, Member, locate
from scenebox import IntegrityError, SceneBoxError
from tests.support.containers import (
    class_label,
    classified,
    image_column,
    jpeg,
    tar_bytes,
    write_parquet,
    write_tar,
)
from tests.support.images import by_path, encoded, picture, streamed, voc_text, write_coco, write_text
from tests.support.rounds import connect, send_cars
from tests.support.server import Server, run
from tests.support.vendors.base import download
from tests.support.vendors.segments import SegmentsDouble


@pytest.fixture
def ranges(monkeypatch):
    """Return a list that gets the length of each range that is read from a folder."""
    lengths, read_range = [], Folder.read_range
    monkeypatch.setattr(Folder, "read_range", lambda *given: lengths.append(given[3]) or read_range(*given))
    return lengths


def read_original(index, key):
    with previews.open_original(index.get(key)) as (_, file):
        return file.read()


def get_paths(**conditions):
    return sorted(Asset.objects.filter(**conditions).values_list("metadata__asset__path", flat=True))


def get_reasons(index):
    return " | ".join(reason for _, reason in index.problems)


def mask():
    return encoded(Image.fromarray(np.pad(np.ones((4, 6), np.uint8), ((2, 18), (3, 23)))), "PNG")


@pytest.mark.slow
def test_a_tar_gives_assets_with_their_classes_fields_and_masks(index, ranges, monkeypatch):
    monkeypatch.setattr(steps, "_SAMPLES_PER_CHUNK", 2)
    long_name = "b/" + "é" * 120
    members = {"./a.jpg": jpeg(0), f"{long_name}.jpg": jpeg(1), "a.json": {"weather": "rain"}, "a.txt": "A cat.\n"}
    members |= {"a.cls": "1\n", f"{long_name}.cls": "-1", f"{long_name}.alt.txt": "Words", "._a.jpg": "a fork"}
    members |= {"c.jpg": jpeg(2), "c.seg.png": mask(), "d.jpg": jpeg(3), "d.txt": "0 0.5 0.5 0.5 0.5"}
    write_tar(index.source / "train-00.tar", members)
    write_text(index.source / "classnames.txt", "background\ncat\n")
    index()
    assert (index.counts("added"), index.problems, index.job.result["skipped"]) == ((4,), [], {})
    assert index.fields("train-00.tar/a.jpg") == {"weather": "rain", "caption": "A cat.", "split": "train"}
    assert index.fields(f"train-00.tar/{long_name}.jpg") == {"alt": "Words", "split": "train"}
    assert [index.labels(f"train-00.tar/{name}.jpg") for name in ("a", long_name)] == [["cat"], []]
    assert index.asset("train-00.tar/c.jpg")[1] == [("cat", [3, 2, 6, 4])]
    assert index.asset("train-00.tar/d.jpg")[1] == [("background", [8, 6, 16, 12])]

    ranges.clear()
    assert (index(), ranges, index.counts("unchanged", "updated", "missing")) == ([], [], (4, 0, 0))
    assert (read_original(index, "train-00.tar/c.jpg"), ranges) == (jpeg(2), [len(jpeg(2))])
    write_text(index.source / "classnames.txt", "background\ntabby\n")
    index(path_pattern="{shard}.tar/*")
    assert (index.labels("train-00.tar/a.jpg"), index.fields("train-00.tar/a.jpg")["shard"]) == (["tabby"], "train-00")


@pytest.mark.slow
def test_no_label_reaches_another_image_and_what_is_left_out_is_named(index):
    members = [("a.1.jpg", jpeg(0)), ("a.2.jpg", jpeg(1)), ("a.2.cls", "dog"), ("a.3.cls", "lost")]
    members += [*classified(5).items(), ("../out.jpg", jpeg(2)), ("bad.jpg", jpeg(3)[:300]), *classified(5).items()]
    members += [("images/e.jpg", jpeg(4)), ("masks/e.png", mask()), ("f.npy", "numbers")]
    write_tar(index.source / "a.tar", members)
    for _ in range(2):
        index()
        assert get_paths() == ["a.tar/a.1.jpg", "a.tar/a.2.jpg", "a.tar/images/e.jpg"]
        assert (index.labels("a.tar/a.1.jpg"), index.labels("a.tar/a.2.jpg")) == ([], ["dog"])
        assert {path for path, _ in index.problems} == {"a.tar"}
        for name in ("a.3.cls", "5.jpg", "../out.jpg", "bad.jpg", "masks/e.png", "f.npy"):
            assert name in get_reasons(index)
    index(include=["*.npy"])
    assert (index.get("a.tar/f.npy").properties["type"], read_original(index, "a.tar/f.npy")) == ("file", b"numbers")


def test_the_images_of_one_sample_share_its_class_and_not_its_shapes(index):
    write_tar(index.source / "a.tar", classified(1) | {"1.right.jpg": jpeg(2), "1.xml": voc_text(("car", 1, 1, 9, 9))})
    index()
    assert (index.labels("a.tar/1.jpg"), index.labels("a.tar/1.right.jpg")) == (["1", "car"], ["1"])
    assert "1.right.jpg: Its .xml file" in get_reasons(index)


def test_tars_that_are_joined_cut_off_compressed_or_unpacked(index, monkeypatch):
    whole = tar_bytes(classified(1, 2, 3))
    files = {"joined.tar": tar_bytes(classified(4)) + tar_bytes(classified(5)), "empty.tar": b""}
    files |= {"cut.tar": whole[: whole.index(b"3.cls")], "zipped.tar": gzip.compress(whole), "a.tar.gz": b"\x1f\x8b"}
    files |= {
        "backup.tar": tar_bytes({"6.jpg": jpeg(6)}),
        "6.jpg": jpeg(6),
        "many.tar": tar_bytes(classified(*range(5))),
    }
    for name, data in files.items():
        (index.source / name).write_bytes(data)
    monkeypatch.setattr(tars, "MAX_MEMBERS", 8)
    index()
    assert get_paths() == ["6.jpg", "cut.tar/1.jpg", "cut.tar/2.jpg", "joined.tar/4.jpg", "joined.tar/5.jpg"]
    expected = {"cut.tar": "at the sample 3", "empty.tar": "empty", "many.tar": "at most 8", "zipped.tar": "compressed"}
    assert [path for path, _ in index.problems] == list(expected)
    assert all(expected[path] in reason for path, reason in index.problems)
    account = index.job.result["files"]
    assert sum(row["count"] for row in account) == len(files)
    assert sum("archive" in row["reason"] for row in account) == 2
    before = index.get("6.jpg").pk
    (index.source / "6.jpg").unlink()
    index()
    assert index.get("backup.tar/6.jpg").pk == before


@pytest.mark.slow
def test_members_follow_a_container_that_changes_moves_or_vanishes(index):
    path = write_tar(index.source / "a.tar", classified(1, 2, 3))
    index()
    ids = {n: index.get(f"a.tar/{n}.jpg").pk for n in (1, 2, 3)}
    index.relabel("a.tar/2.jpg", "2", "corrected")

    write_tar(path, classified(4, 3, 2) | {"3.cls": "33"})
    with pytest.raises(IntegrityError, match="has changed"):
        read_original(index, "a.tar/1.jpg")
    index()
    assert index.counts("added", "updated", "unchanged", "missing") == (1, 1, 1, 1)
    assert (index.labels("a.tar/2.jpg"), index.labels("a.tar/3.jpg")) == (["corrected"], ["33"])
    assert read_original(index, "a.tar/3.jpg") == jpeg(3)

    shutil.copy(path, index.source / "copy.tar")
    index()
    assert index.counts("added", "moved", "missing") == (3, 0, 1)

    path.unlink()
    write_tar(index.source / "new/b.tar", classified(1, 2, 3))
    index()
    assert {n: index.get(f"new/b.tar/{n}.jpg").pk for n in ids} == ids
    assert (index.labels("new/b.tar/2.jpg"), index.labels("new/b.tar/3.jpg")) == (["corrected"], ["3"])
    assert get_paths(metadata__asset__missing=True) == ["a.tar/4.jpg"]
    assert read_original(index, "new/b.tar/1.jpg") == jpeg(1)


def test_a_container_that_changes_during_a_run_gives_no_mixed_sample(index, monkeypatch):
    path = write_tar(index.source / "a.tar", classified(1, 2))
    probe = steps.probe_assets
    with monkeypatch.context() as patch:
        patch.setattr(
            steps, "probe_assets", lambda *given: write_tar(path, classified(2, 1, *range(3, 9))) and probe(*given)
        )
        index()
    assert (get_paths(), "changed while" in get_reasons(index)) == ([], True)
    index()
    assert (index.counts("added"), index.problems, read_original(index, "a.tar/1.jpg")) == ((8,), [], jpeg(1))


def test_a_coco_file_wins_over_members_until_it_goes(index):
    write_tar(index.source / "a.tar", classified(1, 2))
    coco = write_coco(index.source / "instances.json", {"1.jpg": [{"bbox": [1, 1, 5, 5]}]})
    index()
    assert (index.labels("a.tar/1.jpg"), index.labels("a.tar/2.jpg")) == (["cat"], ["2"])
    assert "1.jpg: It is labelled by instances.json too" in get_reasons(index)
    coco.unlink()
    index()
    assert index.labels("a.tar/1.jpg") == ["1"]


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip", "brotli", "lz4"])
def test_each_image_of_a_parquet_file_is_found_in_any_layout(tmp_path, ranges, compression):
    noise = np.random.default_rng(0)
    distinct = [b"\xff\xd8\xff" + noise.bytes(n) + bytes(n) + b"ab" * n for n in noise.integers(1, 12_000, 20).tolist()]
    contents = [*distinct[:9], None, distinct[0], *distinct[9:], distinct[3]]
    layouts = [
        {},
        {"use_dictionary": False, "data_page_version": "2.0", "write_batch_size": 3, "data_page_size": 9_000},
    ]
    layouts.append({"row_group_size": 7, "write_batch_size": 2, "dictionary_pagesize_limit": 50_000})
    layouts.append({"use_dictionary": False, "column_encoding": {"image.bytes": "DELTA_LENGTH_BYTE_ARRAY"}})
    for number, layout in enumerate(layouts):
        columns = {"number": range(len(contents)), "image": image_column(contents)}
        path = write_parquet(tmp_path / f"{number}.parquet", columns, compression=compression, **layout)
        notes = []
        samples = list(ImageTable(*(io.BytesIO(path.read_bytes()) for _ in range(2))).list_samples("", notes))
        assert (len(samples), "1 rows have no image" in notes[0]) == (len(contents) - 1, True)
        for sample in samples:
            data, _ = locate(Folder(str(tmp_path), []), sample.version_id).read(f"{path.name}/{sample.name}")
            assert data == contents[sample.row["number"]], (layout, sample.name)
            if compression in ("none", "snappy"):
                assert Member.parse(sample.version_id).unpacked_length < len(data) + 2 * 2**16
    # A page that only unpacks whole is read once for the images that follow each other.
    assert compression in ("none", "snappy") or len(ranges) < 40


def test_parquet_rows_give_classes_boxes_masks_and_fields_by_the_schemas_names(index):
    objects = [{"bbox": [[1, 2, 10, 8]], "category": [1]}, {"bbox": [], "category": []}, None]
    columns = {"image": image_column([jpeg(0), jpeg(1), jpeg(2)], ["/old/x.jpg", "x.jpg", None]), "label": [1, -1, 0]}
    columns |= {"objects": objects, "caption": ["A dog.", None, "Another."], "audio": [b"a", b"b", b"c"]}
    features = {"label": class_label("day", "night"), "objects": {"category": {"feature": class_label("cat", "dog")}}}
    write_parquet(index.source / "test-00000-of-00001.parquet", columns, features)
    write_parquet(
        index.source / "scenes.parquet", {"image": image_column([jpeg(3)]), "annotation": image_column([mask()])}
    )
    write_parquet(index.source / "plain.parquet", {"jpg": pa.array([encoded(picture(4), "PNG")]), "cls": [7]})
    write_parquet(index.source / "table.parquet", {"image": image_column([None], ["loose.jpg"]), "size": ["large"]})
    (index.source / "loose.jpg").write_bytes(jpeg(5))
    index(mask_classes={"1": "road"})
    keys = [f"test-00000-of-00001.parquet/{name}" for name in ("x.jpg", "000001/x.jpg", "000002.jpg")]
    assert get_paths() == sorted([*keys, "scenes.parquet/000000.jpg", "plain.parquet/000000.png", "loose.jpg"])
    assert [read_original(index, key) for key in keys] == [jpeg(0), jpeg(1), jpeg(2)]
    assert [index.labels(key) for key in keys] == [["dog", "night"], [], ["day"]]
    assert [each["bbox"] for each in index.annotations(keys[0]) if "bbox" in each] == [[1, 2, 10, 8]]
    assert index.fields(keys[0]) == {"label": "night", "caption": "A dog.", "split": "test"}
    assert index.asset("scenes.parquet/000000.jpg")[1] == [("road", [3, 2, 6, 4])]
    assert (index.labels("plain.parquet/000000.png"), index.fields("loose.jpg")) == (["7"], {"size": "large"})
    assert [path for path, reason in index.problems if "'audio' is left out" in reason] == [keys[0].split("/")[0]]


def test_assets_and_edits_follow_their_images_when_a_row_is_removed(index):
    def write(*seeds):
        write_parquet(index.source / "a.parquet", {"image": image_column(list(map(jpeg, seeds))), "label": seeds})
        index()

    write(1, 2, 3)
    last = index.get("a.parquet/000002.jpg").pk
    index.edit("a.parquet/000002.jpg", metadata={"checked": True})
    write(2, 3)
    assert (index.counts("moved", "missing"), index.get("a.parquet/000001.jpg").pk) == ((2, 1), last)
    assert index.fields("a.parquet/000001.jpg") == {"label": 3, "checked": True}
    assert (index.labels("a.parquet/000001.jpg"), read_original(index, "a.parquet/000001.jpg")) == (["3"], jpeg(3))


def write_both(folder):
    write_tar(folder / "a.tar", classified(0, 1))
    write_parquet(folder / "b.parquet", {"image": image_column([jpeg(2), jpeg(3)]), "label": [2, 3]})
    return dict(
        zip(["a.tar/0.jpg", "a.tar/1.jpg", "b.parquet/000000.jpg", "b.parquet/000001.jpg"], range(4), strict=True)
    )


def check_stream(stream, seeds):
    found = streamed(stream, decode="bytes")
    assert {path: (data, labels[0]["label"]) for path, (data, _, labels) in found.items()} == {
        path: (jpeg(seed), str(seed)) for path, seed in seeds.items()
    }


@pytest.mark.slow
def test_members_are_linked_measured_exported_streamed_and_verified(sec, tmp_path):
    seeds = write_both(tmp_path / "data")
    sec.index(str(tmp_path / "data"), set_id="all")
    assets = by_path(sec)
    member = assets["a.tar/0.jpg"]
    assert sec.add_assets([{"uri": member["metadata"]["asset"]["uri"], "metadata": {"seen": True}}]) == [member["id"]]
    urls = sec.get_asset_manager().get_url_in_batch([asset["id"] for asset in assets.values()])
    assert {path: urllib3.request("GET", urls[assets[path]["id"]]).data for path in seeds} == {
        path: jpeg(seed) for path, seed in seeds.items()
    }
    sec.enrich()
    assert sec.count("exists(asset.phash)") == 4
    version = sec.commit_set("all")
    sec.export_set(version, "coco", tmp_path / "export", media=True)
    exported = {hashlib.sha256(path.read_bytes()).digest() for path in (tmp_path / "export").rglob("*.jpg")}
    assert exported == {hashlib.sha256(jpeg(seed)).digest() for seed in seeds.values()}
    assert sec.verify(version).ok

    write_tar(tmp_path / "data/a.tar", classified(1))
    assert urllib3.request("GET", urls[member["id"]]).status == IntegrityError.status
    assert len(sec.verify(version).overwritten) == 2
    with pytest.raises(SceneBoxError, match=r"a\.tar/0\.jpg"):
        sec.get_streamable_set(version)
    write_tar(tmp_path / "data/a.tar", classified(1, 0))
    sec.index(str(tmp_path / "data"))
    check_stream(sec.get_streamable_set(version), seeds)


def test_members_in_a_bucket_outlast_their_containers_overwriting(s3, s3_sec, tmp_path):
    seeds, bucket = write_both(tmp_path), s3.new_bucket()
    s3.client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    for name in ("a.tar", "b.parquet"):
        s3.put(bucket, name, (tmp_path / name).read_bytes())
    report = s3_sec.index(f"s3://{bucket}", set_id="all")
    assert (report.added, report.problems) == (4, [])
    version = s3_sec.commit_set("all")
    s3.put(bucket, "a.tar", b"short")
    s3.client.delete_object(Bucket=bucket, Key="b.parquet")
    found = s3_sec.verify(version)
    assert (len(found.overwritten), len(found.removed), found.lost) == (2, 2, [])
    check_stream(s3_sec.get_streamable_set(version), seeds)
    assert s3_sec.index(f"s3://{bucket}").missing == 4


@pytest.mark.long
def test_members_on_azure_are_indexed_linked_and_streamed(azure, sec, tmp_path):
    seeds, container = write_both(tmp_path), azure.new_container()
    for name in ("a.tar", "b.parquet"):
        azure.client.get_blob_client(container, name).upload_blob((tmp_path / name).read_bytes())
    root = f"az://{azure.ACCOUNT}/{container}"
    sec.add_source(root, endpoint=azure.url, secret=azure.KEY)
    report = sec.index(root, set_id="all")
    assert (report.added, report.problems, sec.index(root).unchanged) == (4, [], 4)
    ids = {path: asset["id"] for path, asset in by_path(sec).items()}
    urls = sec.get_asset_manager().get_url_in_batch(list(ids.values()))
    assert all(urllib3.request("GET", urls[ids[path]]).data == jpeg(seed) for path, seed in seeds.items())
    check_stream(sec.get_streamable_set("all"), seeds)


@pytest.mark.slow
def test_members_go_to_a_vendor_and_through_the_trash(sec, tmp_path):
    seeds = write_both(tmp_path)
    sec.index(tmp_path, set_id="all")
    ids = {path: asset["id"] for path, asset in by_path(sec).items()}
    with SegmentsDouble() as vendor:
        connect(sec, vendor)
        sec.save_label_schema("cars", {"box": ["car"]})
        round_ = send_cars(sec)
        assert all(download(vendor.link(ids[path]))[1] == jpeg(seed) for path, seed in seeds.items())
        round_.cancel(force=True)

    purged, restored = ["a.tar/0.jpg", "b.parquet/000000.jpg"], "a.tar/1.jpg"
    sec.delete_assets(ids=[ids[path] for path in purged])
    sec.empty_trash()
    sec.delete_assets(ids=[ids[restored]])
    write_tar(tmp_path / "a.tar", classified(1, 0))
    assert (sec.index(tmp_path).added, list(by_path(sec))) == (0, ["b.parquet/000001.jpg"])
    sec.restore_assets([ids[restored]])
    check_stream(sec.get_streamable_set("all"), {path: seed for path, seed in seeds.items() if path not in purged})


@pytest.mark.long
def test_members_are_read_after_a_backup_is_restored(tmp_path):
    seeds = write_both(tmp_path / "data")
    with Server(tmp_path / "old") as server:
        server.client().index(tmp_path / "data", set_id="all")
        version = server.client().commit_set("all")
        assert run("backup", tmp_path / "backup.zip", "--data-dir", server.data_dir).returncode == 0
    assert run("restore", tmp_path / "backup.zip", "--data-dir", tmp_path / "new").returncode == 0
    with Server(tmp_path / "new") as server:
        check_stream(server.client().get_streamable_set(version), seeds)
        assert server.client().index(tmp_path / "data").unchanged == 4
