"""Deleting for good: what is freed, what must stay, and what is reported. `routes.txt` pins who may do it."""

import shutil
import tarfile
from datetime import timedelta

import pytest
from django.apps import apps
from django.db.models.functions import Now

from curation.accounts.models import AuditEntry, Project
from curation.accounts.services import create_project
from curation.assets.models import ChangeEntry
from curation.assets.store import open_store
from curation.core.sql import fetch_all
from curation.enrichment.matrix import get_cache_folder
from curation.jobs.models import Chunk
from curation.query.columnar.compaction import refresh_cache
from curation.query.columnar.files import get_project_folder
from curation.storage.folder import Folder
from curation.trash.projects import remove_deleted_projects
from scenebox.errors import Unavailable
from tests.support.images import write_images
from tests.support.media import write_video
from tests.support.queries import only_cache, only_sql


def find_tables_with(column, value):
    """Return the tables that have a row with this value, so that a new table cannot be forgotten."""
    models = [model for model in apps.get_models() if column in {field.column for field in model._meta.fields}]
    tables = {model._meta.db_table for model in models}
    return {table for table in tables if fetch_all(f"SELECT FROM {table} WHERE {column} = %s LIMIT 1", [value])}


def view_thumbnails(driver):
    for asset in driver.assets().values():
        assert driver.browser.get(f"/projects/local/assets/{asset['id']}/thumbnail").status_code == 200


def read_cache_files(project):
    return b"".join(path.read_bytes() for path in get_project_folder(project.pk).rglob("*") if path.is_file())


@pytest.mark.slow
def test_emptying_the_trash_leaves_nothing_of_an_asset(driver):
    project, gone = driver.project, driver.ids[0]
    driver.request("patch", f"assets/{gone}/metadata/", {"values": {"owner": "Erika Mustermann"}})
    driver.post("sets/", name="all", query="")
    driver.post("embeddings/", name="own", ids=driver.ids, vectors=[[1, n] for n in range(4)])
    driver.post("embedding-map/")
    view_thumbnails(driver)
    annotation = driver.assets()["0000.jpg"]["annotations"][0]["id"]
    driver.browser.get(f"/projects/local/assets/{gone}/objects/{annotation}/crop")
    refresh_cache(project.pk)
    assert b"Mustermann" in read_cache_files(project)
    assert len(driver.stored("thumbnails/")) == 5
    assert list(get_cache_folder(project.spaces.get()).glob("*.npy"))

    driver.post("delete-assets/", ids=[gone])
    refresh_cache(project.pk)
    result = driver.post("empty-trash/")
    assert (result["assets"], result["versions"], result["shards"]) == (1, [], [])
    assert find_tables_with("asset_id", gone) == set()
    assert len(driver.stored("thumbnails/")) == project.spaces.get().count == 3
    assert not list(get_cache_folder(project.spaces.get()).glob("*.npy"))
    for engine in (only_sql, only_cache):
        with engine():
            assert sorted(driver.assets('in_set("all")')) == ["0001.jpg", "0002.jpg", "0003.jpg"]
    refresh_cache(project.pk)
    assert b"Mustermann" not in read_cache_files(project)
    assert driver.request("post", "restore-assets/", {"ids": [gone]}).status_code == 404


@pytest.mark.slow
def test_a_purged_asset_comes_back_only_when_it_is_added(driver):
    driver.post("delete-assets/", ids=driver.ids[:1])
    driver.post("empty-trash/")
    result = driver.index()
    assert (result["added"], result["deleted"]) == (0, 1)

    driver.post("assets/", records=[{"uri": str(driver.folder / "0000.jpg")}])
    assert "deleted" not in driver.index()
    assert [each["label"] for each in driver.assets()["0000.jpg"]["annotations"]] == ["cat"]


@pytest.mark.slow
def test_a_copy_keeps_the_thumbnail_that_it_shares(driver):
    shutil.copy(driver.folder / "0003.jpg", driver.folder / "copy.jpg")
    driver.index()
    view_thumbnails(driver)
    thumbnails = driver.stored("thumbnails/")
    driver.post("delete-assets/", ids=driver.ids[3:])
    driver.post("empty-trash/")
    assert driver.stored("thumbnails/") == thumbnails


@pytest.mark.slow
def test_the_next_purge_finishes_what_a_stopped_one_left(driver, monkeypatch):
    view_thumbnails(driver)
    driver.post("delete-assets/", query="")

    def fail(*_):
        raise Unavailable("The store is away.")

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "delete", fail)
        job = driver.request("post", "empty-trash/").json()
        driver.run_jobs()
    driver.post(f"jobs/{job['id']}/cancel/")
    assert len(driver.stored("thumbnails/")) == 4
    driver.post("empty-trash/")
    assert driver.stored() == set()


@pytest.mark.slow
def test_what_is_restored_before_its_turn_is_not_purged(driver):
    driver.post("sets/", name="all", query="")
    driver.request("delete", "sets/all/")
    driver.post("delete-assets/", ids=driver.ids[:2])
    driver.request("post", "empty-trash/")
    Chunk.objects.update(due_at=Now() + timedelta(hours=1))
    driver.post("restore-assets/", ids=driver.ids[:1])
    driver.post("sets/all/restore/")
    driver.post("delete-assets/", ids=driver.ids[3:])
    Chunk.objects.update(due_at=Now())
    driver.run_jobs()
    driver.post("restore-assets/", ids=driver.ids[3:])
    assert sorted(driver.assets('in_set("all")')) == ["0000.jpg", "0002.jpg", "0003.jpg"]


@pytest.mark.slow
def test_emptying_frees_sets_label_sources_and_schemas_but_not_versions(driver):
    for name in ("scratch", "frozen"):
        driver.post("sets/", name=name, query="")
    driver.post("sets/frozen/versions/")
    driver.post("label-schemas/", name="cars", classes={"box": ["car"]})
    scratch = driver.project.sets.get(slug="scratch")
    for path in ("sets/scratch/", "sets/frozen/", "label-schemas/cars/"):
        driver.request("delete", path)
    driver.post("delete-label-source/", name="ground_truth")

    result = driver.post("empty-trash/")
    assert (result["sets"], result["label_sources"], result["label_schemas"]) == (1, 1, 1)
    assert find_tables_with("asset_set_id", scratch.pk) | find_tables_with("set_id", str(scratch.pk)) == set()
    assert not ChangeEntry.objects.exists()
    assert driver.post("sets/frozen/restore/")["id"] == "frozen"
    assert len(driver.assets('in_set("frozen")')) == 4


@pytest.mark.slow
def test_erasure_names_the_versions_and_shards_until_they_are_deleted(driver):
    gone = driver.ids[0]
    driver.post("sets/", name="others", ids=driver.ids[1:])
    driver.pack("others")
    kept_files = driver.stored()
    for name in ("all", "same"):
        driver.post("sets/", name=name, query="")
        driver.pack(name)
    driver.post("delete-assets/", ids=[gone])
    result = driver.post("empty-trash/")

    def holds_it(key):
        with open_store().open(key) as file, tarfile.open(fileobj=file) as shard:
            return f"{gone}.jpg" in shard.getnames()

    assert result["versions"] == ["all@v1", "same@v1"]
    assert result["shards"] == [key for key in sorted(driver.stored("shards/")) if ".tar" in key and holds_it(key)]
    assert driver.post("verifications/", version="all@v1")["problems"] == []
    assert driver.browser.get("/projects/local/sets/all@v1/samples/").status_code == 200

    driver.post("delete-version/", version="all@v1")
    assert set(result["shards"]) <= driver.stored()
    assert "Delete same@v1" in driver.page("trash/")
    driver.post("delete-version/", version="same@v1")
    assert driver.stored() == kept_files
    assert find_tables_with("asset_id", gone) == set()
    assert "still hold" not in driver.page("trash/")


@pytest.mark.slow
def test_a_deleted_number_is_never_used_again_not_even_by_a_new_set(driver):
    driver.post("sets/", name="all", query="")
    driver.post("delete-version/", version=driver.pack("all"))
    assert "has been deleted" in driver.request("get", "sets/all@v1/assets/").json()["error"]["message"]
    assert driver.pack("all") == "all@v2"
    driver.post("delete-version/", version="all@v2")
    driver.request("delete", "sets/all/")
    driver.post("empty-trash/")
    driver.post("sets/", name="all", query="")
    assert driver.pack("all") == "all@v3"


@pytest.mark.slow
def test_a_frame_keeps_its_file_for_as_long_as_a_version_needs_it(driver):
    write_video(driver.folder / "clip.mp4", frames=2)
    driver.index()
    driver.post("extract-frames/", fps=None)
    frames = [asset["id"] for asset in driver.assets("exists(asset.frame)").values()]
    driver.post("sets/", name="one", ids=frames[:1])
    driver.post("sets/one/versions/")
    assert len(driver.stored("frames/")) == 2

    driver.post("delete-assets/", ids=frames)
    driver.post("empty-trash/")
    assert len(driver.stored("frames/")) == 1
    assert driver.post("verifications/", version="one@v1")["problems"] == []
    driver.post("delete-version/", version="one@v1")
    assert driver.stored() == set()


@pytest.mark.slow
def test_a_deleted_source_takes_its_assets_and_can_be_indexed_afresh(driver, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    write_images(other, 1, size=(9, 9))
    driver.post("index/", source=str(other))
    driver.post("schedules/", folder=str(driver.folder), minutes=60)
    driver.post("delete-assets/", ids=driver.ids[:1])
    driver.post("empty-trash/")
    driver.post("delete-assets/", ids=driver.ids[1:2])

    assert driver.post("delete-source/", source=str(driver.folder))["assets"] == 3
    project = driver.project
    assert ([source.uri for source in project.sources.all()], len(driver.assets())) == ([str(other)], 1)
    assert not (project.schedules.exists() or project.auxiliary_files.exists() or project.coco_ids.exists())
    assert not project.fields.filter(scope="label_source", count__gt=0).exists()
    result = driver.index()
    assert (result["added"], result["annotations"]) == (4, 2)


@pytest.mark.slow
@pytest.mark.parametrize("by", ["the API", "the page"])
def test_a_deleted_project_leaves_no_row_file_or_cache(driver, by):
    project = driver.project
    driver.post("sets/", name="all", query="")
    driver.pack("all")
    driver.post("embeddings/", name="own", ids=driver.ids, vectors=[[1, n] for n in range(4)])
    driver.post("similar/", asset_id=driver.ids[0])
    driver.post("views/", name="mine")
    driver.post("delete-label-source/", name="ground_truth")
    driver.post("delete-assets/", ids=driver.ids[:1])
    view_thumbnails(driver)
    refresh_cache(project.pk)
    caches = [get_project_folder(project.pk), get_cache_folder(project.spaces.get())]

    if by == "the API":
        assert driver.request("delete", "").status_code == 204
    else:
        assert driver.browser.post("/projects/local/delete/", {"name": "Local"}).status_code == 400
        assert driver.browser.post("/projects/local/delete/", {"name": "local"}).status_code == 302
        assert driver.request("get", "sets/").status_code == 404
        create_project("local")
        while Project.including_deleted.filter(pk=project.pk).exists():
            remove_deleted_projects()
    assert find_tables_with("project_id", project.pk) == set()
    assert [find_tables_with("asset_id", asset_id) for asset_id in driver.ids] == [set()] * 4
    assert driver.stored() == set()
    assert not any(folder.exists() for folder in caches)
    assert AuditEntry.objects.filter(sentence="deleted the project “local”").count() == 1
