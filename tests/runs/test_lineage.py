"""What a run records of its loaders, and how it is found again."""

import html
import pickle
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from curation.runs import services
from scenebox import Conflict, InvalidInput, NotFound, SceneBoxWarning
from scenebox.loader import StreamableSet, mix
from tests.support import needs
from tests.support.pages import add_scenes


def names(runs):
    return [run["name"] for run in runs]


def list_ids(loader):
    return [each["asset"]["id"] for _, metadata, _ in loader for each in metadata]


@pytest.mark.slow
def test_a_run_is_started_once_by_all_ranks_and_again_after_a_restart(sec, train, monkeypatch):
    monkeypatch.setattr("scenebox.clients.outbox.Record.__eq__", object.__eq__)  # As if each were a process.

    def start_rank(rank):
        run = sec.start_run(" nets/detector 3 ", url="https://tracker.example.com/3")
        train.batches(2, shuffle=True, seed=2**70, rank=rank, world_size=4, run=run)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(start_rank, range(4)))
    assert sec.start_run("nets/detector 3").wait_until_recorded()
    [run] = sec.runs()
    assert (run["name"], run["url"], run["versions"]) == (
        "nets/detector 3",
        "https://tracker.example.com/3",
        ["train@v1"],
    )
    assert [(loader["options"]["seed"], loader["samples"]) for loader in run["loaders"]] == [(2**70, 6)]
    for name, url in [("", None), (" ", None), ("x" * 201, None), ("a\0", None), ("\ud800", None), (3, None), ("a", 3)]:
        with pytest.raises(InvalidInput):
            sec.start_run(name, url)
    with pytest.raises(InvalidInput, match="start_run"):
        train.batches(run=3)


@pytest.mark.slow
def test_every_kind_of_loader_records_and_a_loaded_state_records_its_seed(sec, ids, train, tmp_path):
    run = pickle.loads(pickle.dumps(sec.start_run("all")))
    train.filter("speed < 2").save_manifest(tmp_path / "saved")
    saved = StreamableSet.from_manifest(tmp_path / "saved", sec.public_key())
    assert list_ids(pickle.loads(pickle.dumps(train)).batches(6, seed=1, run="all"))
    assert len(list_ids(train.pytorch_dataloader(3, seed=2, num_workers=1, collate_fn=unzip, run=run))) == 6
    train.pytorch_dataset(seed=3, run=run)
    train.webdataset(seed=4, run=run)
    resumed = saved.batches(seed=5, run=run)
    resumed.load_state_dict(saved.batches(shuffle=True, seed=6).state_dict())
    assert sorted(list_ids(resumed)) == sorted(ids[:2])
    loaders = sec.runs()[0]["loaders"]
    assert [loader["options"]["seed"] for loader in loaders] == [1, 2, 3, 4, 5, 6]
    assert loaders[-1]["inputs"][0]["filters"] == ["speed < 2"]
    with pytest.raises(InvalidInput, match="from a file"):
        saved.batches(run="all")


def unzip(samples):
    return list(zip(*samples, strict=True))


@pytest.mark.slow
def test_runs_of_an_asset_respect_filters_and_weights(sec, ids, train, monkeypatch):
    slow, fast = train.filter("speed < 2"), train.filter("speed >= 2").filter("speed != 3")
    train.batches(run="whole")
    mix([slow, fast], weights=[1, 0]).batches(run="slow")
    monkeypatch.setattr(services, "_MAX_ROWS_LISTED_AT_ONCE", 0)
    fast.batches(run="fast")
    sec.start_run("idle")
    sec.update_metadata(ids[0], {"speed": 5})
    sec.delete_assets(ids=[ids[5]])
    found = [names(sec.runs(asset_id=ids[number])) for number in (0, 2, 3, 5, 6)]
    assert found == [["whole", "slow"], ["whole", "fast"], ["whole"], ["whole", "fast"], []]
    assert names(sec.runs(version="train@v1")) == ["whole", "slow", "fast"]
    assert sec.runs(version=sec.commit_set("train"), asset_id=ids[0]) == []
    with pytest.raises(NotFound, match="name@v1"):
        sec.runs(version="train")


@pytest.mark.slow
def test_a_mix_across_projects_is_recorded_so_that_its_page_makes_it_again(
    sec, server, ids, tmp_path_factory, monkeypatch
):
    other = server.new_project(f"{sec.project}-other")
    other_ids = add_scenes(other, tmp_path_factory.mktemp("other"), 3)
    other.create_set("extra", "")
    crops = sec.get_streamable_set("train", classes={"thing": ["car", "bear"]}, unit="object", short_side=16)
    parts = [crops.filter("speed > 0").balanced("city"), other.get_streamable_set("extra").weighted("speed")]
    stream = mix(parts, weights=[3, 1], epoch_size=9)
    drawn = list_ids(stream.batches(9, shuffle=True, seed=7, image_size=4, run=sec.start_run("mixed")))

    [run] = sec.runs()
    assert run["versions"] == ["train@v1", f"{other.project}/extra@v1"]
    [loader] = run["loaders"]
    assert (loader["stream"]["weights"], loader["samples"], loader["options"]["image_size"]) == ([3, 1], 9, [4, 4])
    assert loader["inputs"][0]["classes"] == [{"name": "thing", "labels": ["bear", "car"]}]
    [seen] = other.runs(asset_id=other_ids[1])
    assert (seen["project"], seen["versions"]) == (sec.project, [f"{sec.project}/train@v1", "extra@v1"])

    page = server.browser().get(f"{server.url}/projects/{sec.project}/runs/{run['id']}/").text
    monkeypatch.setenv("SCENEBOX_TOKEN", server.token)
    exec(html.unescape(re.search(r"<pre[^>]*><code>(.*?)</code>", page, re.DOTALL)[1]), namespace := {})
    assert list_ids(namespace["loader"]) == drawn

    with pytest.raises(Conflict, match="1 run outside this project"):
        other.delete_version("extra@v1")
    with pytest.raises(Conflict, match="force=True"):
        other.delete_project(other.project)
    other.delete_project(other.project, force=True)
    with pytest.warns(SceneBoxWarning, match="has only the name of extra@v1"):
        parts[1].batches(run=sec.start_run("late"))
        assert sec.runs()[1]["loaders"][0]["inputs"][0]["is_available"] is False


@pytest.mark.slow
def test_a_used_version_outlasts_everything_but_a_forced_deletion(sec, ids, train):
    for name in ("a", "b"):
        train.filter("speed < 3").batches(run=name)
    sec.add_predictions("model", {ids[0]: []}, run=sec.start_run("a"))
    sec.add_predictions("unstreamed", {ids[0]: []}, run="c")
    assert [run["label_sources"] for run in sec.runs()] == [["model"], [], ["unstreamed"]]
    sec.delete_label_source("unstreamed")
    assert sec.runs()[2]["label_sources"] == []
    for name in ("model", "unstreamed"):
        sec.add_predictions(name, {ids[1]: []})
    assert [run["label_sources"] for run in sec.runs()] == [["model"], [], []]
    sec.delete_set("train")
    sec.empty_trash()
    sec.free_storage()
    with pytest.raises(Conflict, match=r"the runs “a”; “b”.*force=True"):
        sec.delete_version("train@v1")
    assert len(list_ids(sec.get_streamable_set("train@v1").batches(6))) == 6

    sec.delete_run("a")
    assert {source["name"]: source["run"] for source in sec.label_sources()}["model"] is None
    with pytest.raises(NotFound, match="no run 'a'"):
        sec.delete_run("a")
    sec.delete_version("train@v1", force=True)
    assert [run["versions"] for run in sec.runs()] == [["train@v1"], []]
    assert sec.runs(asset_id=ids[0]) == []


@pytest.mark.slow
def test_undoing_predictions_gives_their_source_the_run_of_those_that_remain(sec, ids):
    def add(number, label, run):
        sec.add_predictions("model", {ids[number]: [{"label": label}]}, run=run)
        return next(sec.history())["id"]

    def undo(change):
        sec.undo(change)
        return {source["name"]: source["run"] for source in sec.label_sources()}["model"]

    add(0, "car", None)
    first, second = add(1, "car", "a"), add(1, "bear", "b")
    assert undo(second) == "a"
    assert [run["label_sources"] for run in sec.runs()] == [["model"], []]
    assert undo(next(sec.history())["id"]) == "b"
    third = add(2, "car", "b")
    assert [undo(second), undo(third), undo(first)] == ["b", "a", None]

    add(3, "car", "c")
    last = add(4, "car", "d")
    sec.delete_run("c")
    assert undo(last) is None


@pytest.mark.long
def test_a_tensorflow_dataset_records_one_loader(sec, server, ids):
    script = """
import sys
from scenebox.clients import SceneEngineClient
sec = SceneEngineClient(*sys.argv[1:3], project=sys.argv[3])
run = sec.start_run("keras")
dataset = sec.get_streamable_set("train@v1").filter("speed < 4").tensorflow_dataset(2, shuffle=True, seed=7, run=run)
assert sum(len(images) for images, _, _ in dataset) == 4 and run.wait_until_recorded()
"""
    subprocess.run([needs.tensorflow_python(), "-c", script, server.token, server.url, sec.project], check=True)
    [run] = sec.runs(asset_id=ids[0])
    [loader] = run["loaders"]
    assert (run["versions"], loader["options"]["seed"], loader["samples"]) == (["train@v1"], 7, 4)
