"""An evaluation's job, rows and files: cut-off runs, roles, storage, clean-up, backups and deletion."""

import shutil
from pathlib import Path

import pytest
from django.db.models.functions import Now

from curation.accounts.services import create_project
from curation.evaluation import analysis, files, frozen, services
from curation.jobs.lease import LeaseLost
from curation.jobs.models import Chunk, Job
from curation.jobs.runner import release_all_leases, run_chunk
from curation.jobs.scheduling import claim_chunk
from curation.jobs.services import cancel_job, retry_job
from curation.query.columnar.versions import clean_version_cache
from curation.trash.projects import delete_project
from scenebox.errors import Conflict, IntegrityError, NotFound, Unavailable
from scenebox_web.maintenance.clean_up import remove_unused
from scenebox_web.store_owner import claim_store
from tests.evaluation.small_project import CAT, DOG, add_images, day_and_night, found
from tests.support.callers import call, user, with_token
from tests.support.server import Server, run

API = "/api/v1/projects/local"
NIGHT = 'light = "night"'


def run_jobs():
    while Chunk.objects.update(due_at=Now()) and (chunk := claim_chunk()):
        run_chunk(chunk)


@pytest.fixture
def start(transactional_db, project, tmp_path):
    """Fill `project`, and return a function that queues an evaluation."""
    api = with_token(user(project, "curator"))

    def post(path, body):
        return api.post(f"{API}/{path}", body, content_type="application/json").json()

    records = [
        {"uri": str(tmp_path / "source" / f"{light}.jpg"), "metadata": {"light": light}, "annotations": [CAT, DOG]}
        for light in ("day", "night")
    ]
    day, night = post("assets/", {"records": records, "probe": False})["ids"]
    post("predictions/", {"label_source": "model", "predictions": {day: [found(CAT), found(DOG)], night: [found(CAT)]}})
    post("sets/", {"name": "val", "query": "", "live": True})
    return lambda **options: services.start_evaluation(project, None, "val", "model", **options)


@pytest.fixture
def evaluate(start, project):
    def finish(**options):
        start(**options)
        run_jobs()
        return project.evaluations.latest("pk")

    return finish


def list_files(folder):
    return {path for path in Path(folder).rglob("*") if path.is_file()}


def test_a_job_that_is_cut_off_or_run_twice_makes_one_evaluation(start, project, tmp_path, monkeypatch):
    job = start()
    stale = claim_chunk()
    release_all_leases()
    write_result, failures = files.write_result, [Unavailable("The store is away."), LeaseLost()]

    def write_and_fail(*arguments):
        write_result(*arguments)
        raise failures.pop()

    with monkeypatch.context() as patch:
        patch.setattr(files, "write_result", write_and_fail)
        for _ in range(2):
            run_chunk(claim_chunk())
            release_all_leases()
    run_chunk(stale)
    assert not project.evaluations.exists()
    cancel_job(job)
    retry_job(job)
    run_jobs()
    job.refresh_from_db()
    [evaluation] = project.evaluations.all()
    assert (job.state, job.result["id"], evaluation.name) == ("succeeded", evaluation.pk, "model on val")
    assert list_files(tmp_path / "store") == {tmp_path / "store" / key for key in files.get_keys(evaluation)}
    assert analysis.get_slice(evaluation, NIGHT)["metrics"]["AP"] == pytest.approx(0.5)


def test_a_name_goes_to_one_of_two_jobs(start, project):
    first = cancel_job(start(name="same"))
    second = start(name="same")
    with pytest.raises(Conflict, match="is being made now"):
        start(name="same")
    retry_job(first)
    run_jobs()
    jobs = Job.objects.filter(pk__in=[first.pk, second.pk]).order_by("state")
    assert [(job.state, job.error and job.error["code"]) for job in jobs] == [
        ("failed", "conflict"),
        ("succeeded", None),
    ]
    assert project.evaluations.count() == 1


def test_a_job_writes_again_the_files_that_an_equal_evaluation_took_along(evaluate, monkeypatch, tmp_path):
    doomed, write_result = [evaluate()], files.write_result

    def write_and_delete(*arguments):
        digest = write_result(*arguments)
        if doomed:
            services.delete_evaluation(doomed.pop())
        return digest

    monkeypatch.setattr(files, "write_result", write_and_delete)
    assert {tmp_path / "store" / key for key in files.get_keys(evaluate())} == list_files(tmp_path / "store")


@pytest.mark.slow
def test_files_stay_through_clean_ups_and_go_with_the_last_evaluation_that_has_them(evaluate, project, tmp_path):
    first, twin = evaluate(), evaluate()
    store, cache = tmp_path / "store" / "projects", tmp_path / "cache" / "versions"
    stored, cached = list_files(store), list_files(cache)
    assert len(stored) == 2 and cached, "Equal evaluations share their files, and the job has filled the cache."
    orphan = min(stored).with_name(f"{'ab' * 32}.npz")
    orphan.write_text("left over")
    claim_store()
    assert [Path(entry.key).name for entry in remove_unused(-60, dry_run=False)] == [orphan.name]
    clean_version_cache()
    services.delete_evaluation(first)
    assert list_files(store) == stored and list_files(cache)
    assert analysis.get_slice(twin, NIGHT)["assets"] == 1
    services.delete_evaluation(twin)
    clean_version_cache()
    assert list_files(store) == list_files(cache) == set()

    evaluate()
    delete_project(project, seconds=60)
    clean_version_cache()
    assert list_files(store) == list_files(cache) == set()


def test_a_damaged_cache_is_built_again_and_a_damaged_file_in_the_store_is_reported(evaluate, tmp_path):
    evaluation = evaluate()
    for path in list_files(tmp_path / "cache"):
        path.unlink()
        path.write_text("damaged")
    assert analysis.get_slice(evaluation, NIGHT)["assets"] == 1
    shutil.rmtree(tmp_path / "cache")
    frozen.load_result_by_digest.cache_clear()
    for path in list_files(tmp_path / "store"):
        path.write_bytes(path.read_bytes()[:-1])
    for read in (analysis.get_confusion, analysis.list_fields):
        with pytest.raises(IntegrityError, match="missing or damaged"):
            read(evaluation)
    assert services.update_purged_counts(evaluation.project) == []
    services.delete_evaluation(evaluation)
    assert not list_files(tmp_path / "store")


def test_a_viewer_reads_a_curator_writes_and_no_other_project_finds_it(evaluate, project):
    path = f"evaluations/{evaluate().pk}/"
    viewer, curator = (with_token(user(project, role)) for role in ("viewer", "curator"))
    stranger = with_token(user(create_project("other"), "administrator"))
    assert call(viewer, "post", f"{API}/{path}slice/", {"query": NIGHT})[0] == 200
    assert call(viewer, "post", f"{API}/evaluations/", {"set_id": "val", "predictions": "model"})[0] == 403
    assert call(viewer, "delete", f"{API}/{path}")[0] == 403
    for method, url in (("post", f"{API}/{path}slice/"), ("delete", f"/api/v1/projects/other/{path}")):
        assert call(stranger, method, url)[0] == 404
    assert call(curator, "delete", f"{API}/{path}")[0] == 204


def test_storage_counts_an_evaluation_until_it_is_deleted(sec, tmp_path):
    add_images(sec, tmp_path, day_and_night())
    evaluation = sec.evaluate("val", "model")
    assert [kind for kind, size in sec.storage().items() if size] == ["evaluations"]
    sec.delete_evaluation(evaluation)
    assert (sec.evaluations(), sec.storage()["evaluations"]) == ([], 0)
    with pytest.raises(NotFound, match="may have been deleted"):
        evaluation.slice(NIGHT)
    assert sec.evaluate("val", "model").name == evaluation.name


@pytest.mark.long
def test_a_backup_brings_an_evaluation_back_and_notices_a_lost_file(tmp_path):
    def read_figures(sec):
        evaluation = sec.evaluation("kept")
        return evaluation.metrics, evaluation.by("light"), sec.count(evaluation.query("fn"), unit="object")

    (tmp_path / "source").mkdir()
    with Server(tmp_path / "old") as server:
        add_images(sec := server.client(), tmp_path / "source", day_and_night())
        sec.evaluate("val", "model", name="kept")
        figures = read_figures(sec)
        whole = run("backup", tmp_path / "whole.zip", "--data-dir", server.data_dir)
        assert whole.returncode == 0, whole.stderr
        server.stored("*.npz").unlink()
        lacking = run("backup", tmp_path / "lacking.zip", "--data-dir", server.data_dir)
        assert (lacking.returncode, "/evaluations/" in lacking.stderr) == (3, True)
    run("restore", tmp_path / "whole.zip", "--data-dir", tmp_path / "new").check_returncode()
    with Server(tmp_path / "new") as server:
        assert read_figures(server.client()) == figures
