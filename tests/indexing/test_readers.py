"""Another package's reader is found, gets its neighbours and options, and has indexed files read again."""

import hashlib
import io
import re
import sys

import numpy as np
import pytest
import tifffile
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from PIL import Image

from curation.assets.previews import get_thumbnail, preview_key
from curation.assets.store import open_store
from curation.formats import media
from curation.formats.readers import registry
from curation.indexing.models import AuxiliaryFile
from scenebox.errors import InvalidInput
from tests.support import needs
from tests.support.callers import signed_in, user
from tests.support.images import write_image, write_text

TEAM_READERS = """
def read_numbered(file):
    names = file.find_neighbour("*.legend")
    number = file.text.split()[1]
    file.note_dropped("words", file.text.split()[2:])
    labels = [{"label": names.text.split()[int(number)] if names else number}]
    return ParsedFile("numbered", [Record("", lambda size, notes: clean_annotations(labels, notes))])


def claims_numbered(file):
    return file.head.startswith("class ")


NUMBERED = Reader("numbered", (".txt", ".legend"), claims_numbered, read_numbered, for_one_asset=True, rank=45)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Return a function that installs a package with the reader from the docs and another, under these entry points."""

    def forget_readers():
        sys.modules.pop("team_readers", None)
        for function in vars(registry).values():
            getattr(function, "cache_clear", lambda: None)()

    def install(*entry_points):
        [documented] = re.findall(r"```py\n(.*?)```", (needs.CHECKOUT / "docs/indexing.md").read_text(), re.DOTALL)
        site = tmp_path / "site"
        write_text(site / "team_readers.py", documented + TEAM_READERS)
        write_text(site / "team_readers-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: team-readers\nVersion: 1")
        lines = [f"{name.lower()} = team_readers:{name}" for name in entry_points]
        write_text(site / "team_readers-1.dist-info/entry_points.txt", "\n".join(["[scenebox.readers]", *lines]))
        monkeypatch.syspath_prepend(site)
        forget_readers()

    yield install
    forget_readers()


def test_a_new_reader_gets_the_files_that_were_skipped_or_misread(index, install):
    for seed, name in enumerate("ab"):
        write_image(index.source / f"{name}.jpg", seed)
    write_text(index.source / "a.spots", "cup 1 2 3 4\n")
    write_text(index.source / "b.txt", "class 1 or so")
    index()
    assert (index.job.result["skipped"], index.labels("b.jpg")) == ({".spots": 1}, [])

    install("SPOTS", "NUMBERED")
    assert index() == ["a.spots", "b.txt"]
    assert (index.asset("a.jpg")[1], index.labels("b.jpg")) == ([("cup", [1, 2, 3, 4])], ["1"])
    assert (index(), index.job.result["skipped"]) == ([], {})
    assert index.problems == [("b.txt", "These words are not read: or; so.")]


@pytest.mark.slow
def test_a_file_is_read_again_when_its_neighbour_arrives_changes_or_goes(index, install):
    install("NUMBERED")
    write_image(index.source / "day/a.jpg")
    write_text(index.source / "day/a.txt", "class 1")
    index()
    for path, names, label in (("labels.legend", "cat dog", "dog"), ("day/NEAR.LEGEND", "cup mug", "mug")):
        write_text(index.source / path, names)
        index()
        assert index.labels("day/a.jpg") == [label]
    # The outer legend is used no more, and its name suggests labels.
    assert (index(), [path for path, _ in index.problems]) == ([], ["labels.legend"])
    (index.source / "day/NEAR.LEGEND").unlink()
    write_text(index.source / "labels.legend", "cat wolf")
    index()
    assert (index.labels("day/a.jpg"), index.problems) == (["wolf"], [])
    assert {row["outcome"] for row in index.job.result["files"]} == {"asset", "read"}


@pytest.mark.parametrize(("name", "words"), [("ABSENT", "cannot be loaded"), ("read", "must be a Reader")])
def test_a_faulty_entry_point_is_named(install, name, words):
    install(name)
    with pytest.raises(InvalidInput, match=f"team_readers:{name}.* {words}"):
        registry.get_readers()


def test_other_options_have_files_read_again_and_the_data_page_repeats_them(index):
    write_image(index.source / "a.jpg")
    write_text(index.source / "a.txt", "Привет", "koi8-r")
    write_text(index.source / "a,b.npy", "1")
    index(encoding="cp1251")
    assert index(encoding="koi8-r", include=["a,*.npy"]) == ["a,b.npy", "a.txt"]
    assert index.fields("a.jpg") == {"caption": "Привет"}

    browser = signed_in(user(index.project, "administrator"))
    form = dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', browser.get("/projects/local/data/").text))
    browser.post("/projects/local/data/index/", form, headers={"HX-Request": "true"})
    again = index.project.jobs.get(state="queued").params
    assert (again["encoding"], again["include"]) == ("koi8-r", ["a,*.npy"])


def test_media_are_read_again_where_an_earlier_version_saw_less(index, monkeypatch):
    write_image(index.source / "plain.jpg")
    write_text(index.source / "broken.png", "nothing")
    pages = [Image.new("L", (8, 8), shade) for shade in (0, 255)]
    pages[0].save(index.source / "pages.tif", save_all=True, append_images=pages[1:])
    index()
    # These are the rows as the first release left them.
    asset = index.get("pages.tif")
    del asset.metadata["asset"]["dropped"]
    index.project.assets.filter(pk=asset.pk).update(metadata=asset.metadata)
    index.project.assets.update(created_by_change=None)
    index.project.jobs.update(result={})
    AuxiliaryFile.objects.update(read_with="")

    for expected in (["broken.png", "pages.tif"], []):
        assert index() == expected
        assert [path for path, _ in index.problems] == ["broken.png", "pages.tif"]
    monkeypatch.setattr(media, "VERSION", media.VERSION + 1)
    assert index() == ["broken.png"]


def test_an_uploaded_folder_brings_the_files_that_an_added_reader_takes(sec, install, tmp_path):
    write_image(tmp_path / "images/a.jpg")
    sec.index(tmp_path / "images")
    install("SPOTS")
    write_text(tmp_path / "labels/a.spots", "cup 1 2 3 4\n")
    assert (sec.import_annotations(tmp_path / "labels").formats, sec.count('object(label = "cup")')) == (["spots"], 1)


def test_what_was_made_of_a_misread_tiff_is_made_again(index):
    planes = np.full((3, 8, 8), 200 << 8, np.uint16)
    tifffile.imwrite(index.source / "planes.tif", planes, photometric="rgb", planarconfig="separate")
    Image.new("L", (8, 8)).save(index.source / "plain.tif")
    index()
    # These are the rows and thumbnails as the first release left them.
    for asset in index.project.assets.all():
        open_store().write(preview_key(index.project.pk, asset.properties["sha256"]), io.BytesIO(b"old"))
        index.edit(asset.properties["path"], properties={"bands": None, "brightness": 0.1})
    index.project.assets.update(created_by_change=None)
    index.project.jobs.update(result={})

    index()
    planar, plain = index.get("planes.tif"), index.get("plain.tif")
    assert Image.open(io.BytesIO(get_thumbnail(planar))).getpixel((3, 3)) == (200, 200, 200)
    assert "brightness" not in planar.properties
    assert (plain.properties["brightness"], get_thumbnail(plain)) == (0.1, b"old")
    assert ([path for path, _ in index.problems], index.counts("updated", "unchanged")) == (["planes.tif"], (1, 1))
    assert (index(), index.problems) == ([], [])


def test_tables_find_the_assets_that_were_added_before_their_suffix_was_known(index):
    Image.new("RGB", (8, 8)).save(index.source / "a.ppm")
    index()
    # The first release hashed such a name with its suffix.
    old_key = int.from_bytes(hashlib.blake2b(b"a.ppm", digest_size=8).digest(), signed=True)
    index.project.assets.update(name_key=old_key)
    migration = ("assets", "0007_more_image_suffixes")
    loader = MigrationLoader(connection)
    loader.get_migration(*migration).operations[0].code(loader.project_state(migration).apps, None)
    write_text(index.source / "table.csv", "file,n\na.ppm,1")
    index()
    assert index.fields("a.ppm") == {"n": 1}
