"""The check of evaluated assets against a run's training data, and who may record what."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from curation.accounts.models import AuditEntry
from curation.accounts.services import create_project
from curation.assets.sources import register_source
from curation.assets.store import open_store
from curation.jobs.runner import run_chunk
from curation.jobs.scheduling import claim_chunk
from curation.query.services import matching_ids
from curation.runs import services
from curation.runs.overlap import find_training_overlap
from curation.sets.lookup import find_version
from curation.trash.versions import start_version_deletion
from tests.support.callers import call, signed_in, user, with_token
from tests.support.images import picture, write_image
from tests.support.queries import place_in_drives

API = "/api/v1/projects/local"
TRAINING = ["same", "original", "large", "trashed", "filtered-out"]
EVALUATED = ["same", "copy", "small", "twin-of-trashed", "filtered-out", "clean"]


class Scene:
    """A project whose versions train@v1 and val@v1 share an asset, a copy and two near duplicates."""

    def __init__(self, project):
        self.project, self.folder = project, Path(project.sources.get().uri)
        self.api = with_token(user(project, is_superuser=True))
        for seed, name in enumerate([*TRAINING, "clean"]):
            write_image(self.folder / f"{name}.jpg", seed, (128, 96))
        shutil.copy(self.folder / "original.jpg", self.folder / "copy.jpg")
        picture(2, (64, 48)).save(self.folder / "small.jpg", quality=95)
        picture(3, (64, 48)).save(self.folder / "twin-of-trashed.jpg", quality=95)
        self.post("index/", source=str(self.folder))
        self.ids = {Path(uri).stem: pk for pk, uri in project.assets.values_list("pk", "uri")}
        for name, members in (("train", TRAINING), ("val", EVALUATED)):
            self.post("sets/", name=name, ids=[str(self.ids[member]) for member in members])
            self.post(f"sets/{name}/versions/")

    def post(self, path, api=API, **body):
        response = self.api.post(f"{api}/{path}", body, content_type="application/json")
        assert response.status_code < 300, response.content
        while chunk := claim_chunk():
            run_chunk(chunk)
        return response.json()

    def describe(self, reference, query=None, shuffle=True, project=None, **more):
        """Return the record that a loader of a version would send."""
        version = find_version(project or self.project, reference)
        streamed = {"project": version.project.name, "version": reference, "snapshot": version.snapshot.digest}
        if query:
            self.post("streamable-sets/", set_id=reference, filter=query, formats=[2])
            streamed["selection"] = version.snapshot.plans.get(query=query).selection
        record = {"inputs": [streamed | {"samples": 1}], "stream": {"version": 0}, "samples": 1}
        return record | {"run": "r", "options": {"shuffle": shuffle}} | more

    def check(self, run="r", **options):
        ids = np.array([self.ids[name] for name in EVALUATED])
        return find_training_overlap(services.find_run(self.project, run), ids, **options)

    def name_causes(self, overlap):
        names = {pk: name for name, pk in self.ids.items()}
        return {
            cause["cause"]: {names[pk] for pk in matching_ids(self.project, cause["query"])} for cause in overlap.causes
        }


@pytest.fixture
def scene(transactional_db, project):
    return Scene(project)


@pytest.mark.slow
def test_the_same_assets_copies_and_near_duplicates_are_found_within_the_filter(scene):
    scene.post("runs/", name="r")
    assert (scene.check().warnings, "no training data" in scene.check().notes[0]) == ([], True)
    scene.post("run-loaders/", **scene.describe("train@v1", 'asset.name != "filtered-out.jpg"', purpose="training"))
    overlap = scene.check()
    assert scene.name_causes(overlap) == {"same": {"same"}, "copy": {"copy"}}
    assert overlap.notes[0].startswith("Near duplicates are not known for 9 of")

    scene.post("enrich/")
    scene.post("delete-assets/", ids=[str(scene.ids["trashed"])])
    overlap = scene.check()
    assert scene.name_causes(overlap)["near_duplicate"] == {"small", "twin-of-trashed"}
    assert matching_ids(scene.project, overlap.query).tolist() == overlap.ids.tolist()
    assert (overlap.as_json()["count"], overlap.notes) == (4, [])
    assert "had 4 of the 6 evaluated assets, or duplicates of them" in overlap.warnings[0]

    sequences = {"same": "a", "clean": "b", "filtered-out": "c"}
    for trained in ("large", "trashed"):
        places = sequences | {"large": "a", "trashed": "a", trained: "b"}
        scene.post("restore-assets/", ids=[str(scene.ids["trashed"])])
        place_in_drives(scene.project, {scene.ids[name]: {"sequence": each} for name, each in places.items()})
        scene.post("delete-assets/", ids=[str(scene.ids["trashed"])])
        overlap = scene.check()
        assert scene.name_causes(overlap)["sequence"] == {"clean"}
        assert "had 5 of" in overlap.warnings[0] and "1 from the same sequence" in overlap.warnings[0]


@pytest.mark.slow
def test_each_side_counts_with_the_files_that_it_froze_even_across_projects(scene, tmp_path):
    scene.post("run-loaders/", **scene.describe("train@v1"))
    write_image(scene.folder / "original.jpg", 50)
    scene.post("index/", source=str(scene.folder))
    assert scene.name_causes(scene.check())["copy"] == {"copy"}
    write_image(scene.folder / "copy.jpg", 51)
    scene.post("index/", source=str(scene.folder))
    assert "copy" not in scene.name_causes(scene.check())
    assert scene.name_causes(scene.check(version=find_version(scene.project, "val@v1")))["copy"] == {"copy"}

    (tmp_path / "other").mkdir()
    shutil.copy(scene.folder / "clean.jpg", tmp_path / "other")
    register_source(other := create_project("other"), str(tmp_path / "other"), None)
    for path, body in {"index/": {"source": str(tmp_path / "other")}, "sets/": {"name": "all", "query": ""}}.items():
        scene.post(path, api="/api/v1/projects/other", **body)
    scene.post("sets/all/versions/", api="/api/v1/projects/other")
    record = scene.describe("all@v1", project=other, run="abroad")
    stranger = with_token(user(scene.project, "curator"))
    [warning] = stranger.post(f"{API}/run-loaders/", record, content_type="application/json").json()["warnings"]
    assert "you are not a member" in warning and "other/all@v1" in scene.check("abroad").warnings[0]
    scene.post("run-loaders/", **record)
    assert scene.name_causes(scene.check("abroad")) == {"copy": {"clean"}}
    outsider = with_token(user(other, "administrator"))
    assert outsider.get("/api/v1/projects/other/runs/?version=all@v1").json()["results"] == []


@pytest.mark.slow
def test_a_validation_loader_is_no_training_data_and_a_guess_is_said(scene):
    unshuffled = scene.describe("val@v1", shuffle=False)
    scene.post("run-loaders/", **unshuffled)
    assert len(scene.check().ids) == 6
    scene.post("run-loaders/", **scene.describe("train@v1"))
    assert len(scene.check().ids) == 3
    assert "streamed 3 assets of these without shuffling" in scene.check().notes[-1]
    scene.post("run-loaders/", **unshuffled | {"purpose": "validation"})
    assert "without shuffling" not in " ".join(scene.check().notes)

    run, curator = scene.project.runs.get(), signed_in(user(scene.project, "curator"))
    curator.post(
        f"/projects/local/runs/{run.pk}/loaders/{run.loaders.earliest('pk').pk}/purpose/", {"purpose": "training"}
    )
    assert (
        "counts as training too" in scene.post("run-loaders/", **unshuffled | {"purpose": "validation"})["warnings"][0]
    )
    assert len(scene.check().ids) == 6


@pytest.mark.slow
def test_a_damaged_or_deleted_version_is_a_warning_and_a_queued_deletion_sees_a_new_run(scene):
    version = find_version(scene.project, "train@v1")
    job = start_version_deletion(version, None)
    scene.post("run-loaders/", **scene.describe("train@v1"))
    job.refresh_from_db()
    assert "was used by the run “r”" in job.error["message"]
    open_store().delete(version.snapshot.keys[0])
    assert (len(scene.check().ids), "deleted, damaged or unknown here: train@v1" in scene.check().warnings[1]) == (
        2,
        True,
    )

    browser, url = signed_in(user(scene.project, "administrator")), "/projects/local/sets/train@v1/delete-version"
    assert "although 1 run used it" in browser.get(f"{url}-dialog/").text
    assert [browser.post(f"{url}/", body).status_code for body in ({}, {"force": "on"})] == [409, 302]
    scene.post("count/")
    assert scene.check().warnings[0].endswith("unknown here: train@v1.")


@pytest.mark.slow
def test_a_read_only_token_adds_within_limits_and_changes_nothing_of_others(scene, monkeypatch):
    reader, record = with_token(user(scene.project, "curator"), read_only=True), scene.describe("train@v1")
    scene.post("runs/", name="r", url="first")
    scene.post("run-loaders/", **record)

    def send(path, body):
        return reader.post(f"{API}/{path}", body, content_type="application/json").json()

    assert send("runs/", {"name": "r", "url": "second"})["url"] == "first"
    assert "a curator must" in send("run-loaders/", record | {"purpose": "validation"})["warnings"][0]
    assert [send("runs/", {"name": "own", "url": url})["url"] for url in ("a", "b", "")] == ["a", "b", "b"]
    assert send("run-loaders/", record | {"samples": 2})["warnings"] == []
    assert AuditEntry.objects.filter(action__in=["Start a run", "Record a loader of a run"]).count() == 4
    assert call(reader, "post", f"{API}/delete-run/", {"name": "own"})[0] == 403

    monkeypatch.setattr(services, "READER_RUNS_PER_DAY", 1)
    monkeypatch.setattr(services, "READER_LOADERS_PER_DAY", 1)
    assert "1 runs a day" in send("runs/", {"name": "more"})["error"]["message"]
    assert "1 loaders a day" in send("run-loaders/", record | {"samples": 3})["error"]["message"]
    assert (scene.project.runs.count(), services.find_run(scene.project, "r").loaders.count()) == (2, 2)

    deep = {"version": 0}
    for _ in range(300):
        deep = {"balanced": deep, "column": "a"}
    streams = [{}, {"version": 1}, {"mix": [{"version": 0}], "weights": [1, 1]}, {"balanced": {"version": 0}}, deep]
    large = {"inputs": [record["inputs"][0] | {"filters": ["x" * 2**20]}]}
    for wrong in [large, *({"stream": stream} for stream in streams)]:
        assert call(scene.api, "post", f"{API}/run-loaders/", record | wrong)[0] == 400


@pytest.mark.slow
def test_pages_lead_between_runs_and_data_and_link_only_to_the_web(scene):
    scene.post("run-loaders/", **scene.describe("train@v1", 'asset.name = "same.jpg"'))
    run, browser = scene.project.runs.get(), signed_in(user(scene.project, "viewer"))
    link = f'href="/projects/local/runs/{run.pk}/"'
    sections = [
        {"version": "train@v1"},
        {"asset": scene.ids["same"]},
        {"version": "val@v1"},
        {"asset": scene.ids["large"]},
    ]
    for path in ("runs/section/", "runs/"):
        found = [link in browser.get(f"/projects/local/{path}", query).text for query in sections]
        assert found == [True, True, False, False]
    assert "runs/section/?version=train%40v1" in browser.get("/projects/local/sets/train@v1/samples/").text
    grid = browser.get(f"/projects/local/runs/{run.pk}/inputs/{run.loaders.get().inputs.get().pk}/", follow=True).text
    assert [name for name in TRAINING if f"{name}.jpg" in grid] == ["same"]

    for url in ("HTTPS://tracker.example.com/1", "javascript:alert(1)//https://a", "//tracker.example.com", "data:,x"):
        scene.post("runs/", name="r", url=url)
        for page in (browser.get("/projects/local/runs/?name=r", follow=True), browser.get("/projects/local/runs/")):
            assert (f'href="{url}"' in page.text) == url.startswith("HTTPS")

    scene.project.name = "renamed"
    scene.project.save()
    assert scene.api.get("/api/v1/projects/renamed/runs/").json()["results"][0]["versions"] == ["train@v1"]
