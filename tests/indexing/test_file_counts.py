"""After a run, each file is an asset, was read for one, or is counted with a reason."""

import json
import os
import posixpath
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from curation.formats.readers.base import InputFile
from curation.formats.readers.label_signs import describe_unread_labels
from curation.formats.readers.registry import read_file
from curation.indexing import file_counts, scan
from curation.indexing.file_counts import FileCounts, Outcome
from curation.indexing.services import start_index
from curation.jobs import runner
from curation.jobs.lease import Lease
from curation.jobs.scheduling import claim_chunk
from scenebox.errors import Unavailable
from tests.support.callers import signed_in, user
from tests.support.images import write_image, write_text

FOLDERS = ["", "images/", "labels/", "masks/", "images/val/", ".git/", "x/y/"]
CONTENTS = {
    "a.jpg": None,
    "b.JPG": None,
    "a.png": None,
    "cut.jpg": b"\xff\xd8",
    "a.txt": b"0 0.5 0.5 0.2 0.2",
    "b.json": b'{"speed": 3}',
    "a.xml": b"<annotation",
    "meta.csv": b"file,n\na.jpg,1\n",
    "classes.txt": b"cup",
    "notes.yaml": b"a: 1",
    "a.npy": b"1",
    "all.zip": b"PK",
    "LICENSE": b"",
    ".DS_Store": b"0",
    "gone.jpg": "nowhere",
    "here": ".",
}
trees = st.sets(st.tuples(st.sampled_from(FOLDERS), st.sampled_from(list(CONTENTS))), max_size=25)


def write_tree(root, tree):
    for folder, name in tree:
        path, content = root / folder / name, CONTENTS[name]
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.symlink_to(content)
        elif content is None:
            write_image(path, seed=FOLDERS.index(folder) * 100 + list(CONTENTS).index(name))
        else:
            path.write_bytes(content)


def place(key):
    return key[: key.rfind("/") + 1], posixpath.splitext(key)[1].lower()


def count(rows, *outcomes):
    counts = Counter()
    for row in rows:
        if not outcomes or row["outcome"] in outcomes:
            counts[row["folder"], row["suffix"]] += row["count"]
    return counts


def check_against_listing(index, tree):
    rows = index.job.result["files"]
    assert count(rows) == Counter(place(folder + name) for folder, name in tree)
    assets = index.project.assets.filter(uri__startswith=f"{index.source}/")
    uris = assets.values_list("uri", "metadata__asset__missing")
    keys = [uri.removeprefix(f"{index.source}/") for uri, is_missing in uris if not is_missing]
    assert count(rows, "asset") == Counter(map(place, keys))
    assert all(row["reason"] for row in rows if row["outcome"] != "asset")
    unexplained = count([row for row in rows if "A problem says why" in row["reason"]]).keys()
    assert unexplained <= {place(path) for path, _ in index.problems}


@pytest.mark.slow
@settings(max_examples=4, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(tree=trees, removed=trees, include=st.sampled_from([[], ["*.npy"]]))
@example(
    tree={(folder, name) for folder in FOLDERS[1:3] + FOLDERS[5:6] for name in CONTENTS},
    removed={("images/", "a.jpg"), ("labels/", "meta.csv")},
    include=["*.npy"],
)
def test_the_counts_are_those_of_the_listing_on_every_run(index, tmp_path, monkeypatch, tree, removed, include):
    monkeypatch.setattr(scan, "_FILES_PER_CHUNK", 10)
    index.source = Path(tempfile.mkdtemp(dir=tmp_path))
    write_tree(index.source, tree)
    index(include=include)
    check_against_listing(index, tree)
    for folder, name in tree & removed:
        os.unlink(index.source / folder / name)
    index()
    check_against_listing(index, tree - removed)
    shutil.rmtree(index.source)


def test_a_run_that_is_cut_off_counts_each_file_once(index, monkeypatch):
    tree = {(folder, name) for folder in ("", "x/y/") for name in CONTENTS}
    write_tree(index.source, tree)
    monkeypatch.setattr(scan, "_FILES_PER_CHUNK", 6)
    commit, commits = Lease._commit, Counter()

    def fail_every_other_time(lease, **fields):
        commits[lease.chunk.pk] += 1
        if lease.chunk.step in ("list_source", "read_files", "finish_report") and commits[lease.chunk.pk] % 2:
            raise Unavailable("The database is away.")
        commit(lease, **fields)

    monkeypatch.setattr(Lease, "_commit", fail_every_other_time)
    index.job = start_index(index.project, index.caller, str(index.source))
    monkeypatch.setattr(runner.connection, "close_if_unusable_or_obsolete", lambda: None)
    while index.job.chunks.filter(state="pending").update(due_at=index.job.created_at):
        runner.run_chunk(claim_chunk())
    index.work()
    assert max(commits.values()) > 4
    check_against_listing(index, tree)
    assert len(index.problems) == len(set(index.problems))


@given(
    st.lists(st.tuples(st.lists(st.sampled_from("abc"), max_size=4), st.integers(0, 60), st.booleans()), max_size=80)
)
@settings(max_examples=30, derandomize=True, deadline=None)
def test_too_many_rows_are_folded_and_no_file_is_lost(files):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file_counts, "MAX_ROWS", 8)
        patch.setattr(file_counts, "_MAX_SUFFIXES", 3)
        whole = FileCounts()
        for start in range(0, len(files), 20):
            part = FileCounts()
            for folders, suffix, is_asset in files[start : start + 20]:
                part.add_file("/".join([*folders, f"file.{suffix}"]), Outcome("asset" if is_asset else "skipped"))
            whole.add_rows(part.get_rows())
        rows = whole.get_rows()
    assert len(rows) <= 8
    assert count(rows).total() == len(files)
    for folder, outcome in {(row["folder"], row["outcome"]) for row in rows}:
        in_rows = sum(row["count"] for row in rows if (row["folder"], row["outcome"]) == (folder, outcome))
        listed = ["/".join([*folders, ""]) for folders, _, is_asset in files if is_asset == (outcome == "asset")]
        assert in_rows == sum(key.startswith(folder[:-2]) if "*" in folder else key == folder for key in listed)


def test_files_that_look_like_labels_are_named_on_every_run(index):
    write_image(index.source / "a.jpg")
    suspects = {
        "a.json": '{"regions": [{"shape": {"cx": 3}}]}',
        "export.json": '{"frames": {"1": {"box2d": [1, 2, 3, 4]}}}',
        "annotations/all.mat": "MATLAB",
        "fields.geojson": "{}",
        "tracks.xml": "<tracks><bndbox/></tracks>",
        "gt.txt": "one two",
        "ImageSets/Main/cat_train.txt": "a  1\nb -1",
        "breeds.txt": "a 3 1",
        "numbered.txt": "3 a.jpg",
        "dlib.xml": "<images><box top='1' left='2' width='3' height='4'/></images>",
        "labels.json.gz": "packed",
        "a.pts": "1 2",
    }
    innocent = {"annotations/README.md": "Hi", "labels.cache": "1", "args.yaml": "box: 7.5", "package.json": "{}"}
    innocent["calibration.txt"] = "fx 700.5\nfy 700.1"
    for name, text in (suspects | innocent).items():
        write_text(index.source / "more" / name if name == "package.json" else index.source / name, text)
    for _ in range(2):
        index()
        assert [path for path, _ in index.problems] == sorted(suspects)


@pytest.mark.parametrize(
    ("document", "is_suspect"),
    [
        ({"result": {"items": [{"left": 1, "top": 2, "width": 3, "height": 4}]}}, True),
        ({"BoundingBoxes": [[1, 2, 3, 4]]}, True),
        ({"rle": "1 5 20 3"}, True),
        ({"objects": 3, "labels": ["sunny"], "width": 3, "height": 4, "segmentation": "a.png", "bbox": []}, False),
    ],
)
def test_a_sidecar_with_shapes_is_reported(document, is_suspect):
    file = InputFile("a.json", json.dumps(document).encode(), is_paired=True)
    assert read_file(file).records[0].metadata() == document
    assert bool(file.notes) == is_suspect


def test_a_header_of_corners_is_a_sign_of_labels():
    assert "xmax" in describe_unread_labels(InputFile("x.txt", b"id xmin ymin xmax ymax\n1 2 3 4 5"))
    assert describe_unread_labels(InputFile("x.txt", b"Taken in May.")) is None


def test_the_data_page_shows_the_account_before_and_after_a_run(index):
    write_tree(index.source, {("images/", "a.jpg"), ("labels/", "a.txt"), ("x/y/", "a.npy"), ("", "all.zip")})
    browser = signed_in(user(index.project, "administrator"))

    def survey(**data):
        data["source"] = index.source
        return browser.post("/projects/local/data/test/", data, headers={"HX-Request": "true"}).text

    assert all(words in survey() for words in ("2 other files would be skipped", "x/y/", ".npy", "Unpack it"))
    assert all(words in survey(include="*.npy") for words in ("1 included file", "1 other file would"))
    index()
    for page in ("data/", f"jobs/{index.job.pk}/"):
        text = browser.get(f"/projects/local/{page}").text
        assert all(words in text for words in ("4 files: 1 asset, 1 read, 2 skipped", "x/y/", "Its format is yolo"))
