"""Assets, sets, label sources and label schemas go to the trash, and come back whole."""

import pytest

from curation.assets.label_sources import claim_label_source
from curation.history.retention import expire_changes
from scenebox import InvalidInput, NotFound, SceneBoxWarning
from tests.support.images import write_coco, write_images

BOX = {"label": "dog", "bbox": [1, 1, 5, 5]}


@pytest.mark.slow
def test_the_client_deletes_restores_and_purges(server, tmp_path):
    sec = server.new_project("short-lived")
    paths = write_images(tmp_path, 3)
    sec.index(tmp_path, set_id="all")
    assets = list(sec.search())
    first = assets[0]["id"]
    version = sec.commit_set("all")

    assert [sec.delete_assets(ids=[first]) for _ in range(2)] == [1, 0]
    assert [asset["id"] for asset in sec.trashed_assets()] == [first]
    assert (sec.count(), len(sec.assets_in_set("all")), len(sec.assets_in_set(version))) == (2, 2, 3)
    assert len(sec.get_streamable_set(version)) == 3
    report = sec.index(tmp_path)
    assert (report.added, report.deleted, report.unchanged, report.problems) == (0, 1, 2, [])
    assert "restore_assets" in str(report)
    with pytest.raises(NotFound, match="in the trash"):
        sec.add_assets_to_set("all", ids=[first])
    for probe in (True, False):
        with pytest.warns(SceneBoxWarning, match="in the trash"):
            sec.add_assets([{"uri": assets[0]["metadata"]["asset"]["uri"]}], probe=probe)
    assert sec.restore_assets([first]) == 1
    assert list(sec.search()) == assets

    assert sec.delete_assets("") == 3
    sec.undo(next(iter(sec.history()))["id"])
    assert sec.count('in_set("all")') == 3

    sec.delete_assets(ids=[first])
    purged = sec.empty_trash()
    assert (purged.assets, purged.versions) == (1, [version])
    assert version in str(purged)
    sec.delete_version(version)
    sec.delete_set("all")
    assert sec.sets() == []
    assert sec.restore_set("all") == sec.sets()[0]["id"] == "all"
    assert sec.delete_source(tmp_path).assets == 2
    assert sec.sources() == []
    sec.delete_project(sec.project)
    assert sec.project not in [project["name"] for project in sec.projects()]
    assert all(path.exists() for path in paths)


@pytest.mark.slow
def test_a_commit_leaves_the_trash_out_and_a_restore_makes_the_set_equal_again(driver):
    driver.post("sets/", name="all", query="")
    driver.pack("all")
    driver.post("delete-assets/", ids=driver.ids[:1])
    assert driver.post("verifications/", version="all@v1")["problems"] == []
    driver.pack("all")
    driver.post("restore-assets/", ids=driver.ids[:1])
    driver.pack("all")
    snapshots = [version.snapshot for version in driver.project.versions.order_by("number")]
    assert [snapshot.asset_count for snapshot in snapshots] == [4, 3, 4]
    assert snapshots[0] == snapshots[2]


def test_an_asset_keeps_its_part_of_a_split_that_is_run_again(driver):
    driver.post("sets/", name="all", query="")
    split = {"set_id": "all", "ratios": {"train": 0.5, "val": 0.5}}
    driver.post("splits/", **split)
    before = driver.assets('in_set("all-train")')
    ids = [asset["id"] for asset in before.values()][:1]
    driver.post("delete-assets/", ids=ids)
    assert driver.post("splits/", **split)["edited"] == 0
    driver.post("restore-assets/", ids=ids)
    assert driver.assets('in_set("all-train")') == before != {}


@pytest.mark.slow
def test_a_label_source_stays_away_through_indexing_and_comes_back_whole(driver):
    driver.post("assets/", records=[{"uri": str(driver.folder / "0002.jpg"), "annotations": [BOX]}], probe=False)
    driver.post("assets/", records=[{"uri": str(driver.folder / "0003.jpg"), "annotations": []}], probe=False)
    before = driver.assets()
    driver.post("delete-assets/", ids=driver.ids[:1])
    assert driver.post("delete-label-source/", name="ground_truth")["updated"] == 4
    driver.post("restore-assets/", ids=driver.ids[:1])

    labels = driver.folder / "labels.json"
    content = labels.read_text()
    write_coco(labels, {f"000{n}.jpg": [{"bbox": [1, 2, 3, 4]}] for n in (1, 0)})
    driver.index()
    labels.write_text(content)
    assert [asset["annotations"] for asset in driver.assets().values()] == [[]] * 4
    assert "Restore the label source ground_truth" in driver.page("trash/")

    assert driver.post("restore-label-source/", name="ground_truth")["problems"] == []
    assert driver.assets() == before
    assert len(driver.assets('labelled("ground_truth")')) == 4
    assert "The trash is empty" in driver.page("trash/")


def test_a_label_source_in_the_trash_outlasts_the_history(driver, settings):
    before = driver.assets()
    driver.post("delete-label-source/", name="ground_truth")
    settings.SCENEBOX_HISTORY_DAYS = 0
    expire_changes()
    driver.post("restore-label-source/", name="ground_truth")
    assert driver.assets() == before


def test_a_new_set_takes_the_name_of_a_deleted_one_and_both_survive(driver):
    for count in (1, 2):
        driver.post("sets/", name="Scratch", ids=driver.ids[:count])
        assert driver.request("delete", "sets/scratch/").status_code == 204
    driver.post("sets/", name="Scratch", ids=driver.ids[:3])
    displaced = driver.project.sets.order_by("pk").first()
    assert "Restore" in driver.page(f"sets/{displaced.slug}/")

    restored = [driver.post("sets/scratch/restore/")["id"] for _ in range(3)]
    assert restored == ["scratch-2", "scratch-3", "scratch"]
    assert [len(driver.assets(f'in_set("{set_id}")')) for set_id in restored] == [2, 1, 3]


def test_the_admin_moves_sets_to_the_trash(driver):
    driver.post("sets/", name="all", query="")
    driver.post("sets/", name="frozen", query="")
    driver.post("sets/frozen/versions/")
    for asset_set in driver.project.sets.all():
        assert driver.browser.post(f"/admin/sets/assetset/{asset_set.pk}/delete/", {"post": "yes"}).status_code == 302
        assert not driver.project.sets.listed().filter(pk=asset_set.pk).exists()
        driver.post(f"sets/{asset_set}/restore/")
        assert len(driver.assets(f'in_set("{asset_set}")')) == 4


@pytest.mark.slow
def test_restore_all_brings_back_every_kind_of_thing(driver):
    driver.post("sets/", name="all", query="")
    driver.post("label-schemas/", name="cars", classes={"box": ["car"]})
    before = driver.assets('in_set("all")')
    driver.post("delete-label-source/", name="ground_truth")
    driver.post("delete-assets/", ids=driver.ids[1:])
    for path in ("sets/all/", "label-schemas/cars/"):
        driver.request("delete", path)
    driver.post("label-schemas/", name="cars", classes={"box": ["bus"]})

    driver.browser.post("/projects/local/trash/restore-all/")
    driver.run_jobs()
    assert driver.assets('in_set("all")') == before
    schemas = {saved.name: saved.schema.shape_labels for saved in driver.project.label_schemas.all()}
    assert schemas == {"cars": ["bus"], "cars 2": ["car"]}
    assert "The trash is empty" in driver.page("trash/")


@pytest.mark.slow
def test_purged_predictions_come_back_from_a_version_as_predictions(driver):
    driver.post("predictions/", label_source="model", predictions={driver.ids[0]: [BOX]})
    driver.post("sets/", name="all", query="")
    driver.post("sets/all/versions/", label_sources=["model"])
    driver.post("delete-label-source/", name="model")
    driver.post("empty-trash/")
    driver.post("restore-labels/", version="all@v1")
    assert list(driver.assets('object(source = "model")')) == ["0000.jpg"]
    assert driver.assets('object(label = "dog")') == {}


def test_the_name_of_predictions_in_the_trash_cannot_become_one_of_labels(driver):
    claim_label_source(driver.project, "model", "predictions")
    record = {"uri": str(driver.folder / "0002.jpg"), "annotations": [BOX | {"source": "model"}]}
    driver.post("assets/", records=[record], probe=False)
    driver.post("delete-label-source/", name="model")
    with pytest.raises(InvalidInput, match="trash holds predictions"):
        claim_label_source(driver.project, "model", "labels")
    driver.post("empty-trash/")
    claim_label_source(driver.project, "model", "labels")
