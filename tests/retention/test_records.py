"""Jobs, cached results and the server's own rows expire, in batches and by themselves."""

from datetime import timedelta

import psycopg
import pytest
from django.contrib.sessions.models import Session
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone

from curation.accounts.models import ApiToken, AuditEntry, Invitation
from curation.accounts.services import create_project
from curation.assets.models import ExpiredRemoval
from curation.enrichment.duplicates import is_grouping_unfinished
from curation.jobs import runner
from curation.jobs.models import Chunk, IdempotencyKey, Problem
from curation.jobs.scheduling import claim_chunk
from curation.jobs.services import find_job
from curation.lineage.origins import find_origins
from curation.lineage.uses import find_uses
from curation.sets.members import remove_members
from curation.sets.services import create_set
from curation.splits.services import start_leak_report, start_sample
from curation.versions.diffs import get_or_start_diff
from curation.versions.models import Diff
from scenebox.errors import NotFound
from scenebox_web.database import get_connection_options
from scenebox_web.retention import jobs, records, schedule
from tests.retention.helpers import expire, wait
from tests.support.callers import signed_in, user, with_token
from tests.support.images import write_image
from tests.support.indexer import Indexer
from tests.support.outcomes import add_random_scenes, evaluate, run_jobs
from tests.support.queries import add_records
from tests.versions.helpers import add_files, committed


def ended(project, kind, state="succeeded", **fields):
    return project.jobs.create(kind=kind, state=state, finished_at=timezone.now(), **fields)


def users_jobs(project):
    return set(project.jobs.exclude(kind__in=["expire", "clean_up"]))


@pytest.mark.slow
def test_old_jobs_go_but_a_sources_last_run_and_a_sets_lineage_stay(project, tmp_path, monkeypatch):
    for number in range(3):
        write_image(tmp_path / "source" / "day" / f"{number}.jpg", number)
    (tmp_path / "source" / "broken.jpg").write_text("no image")
    index, runs = Indexer(project, tmp_path / "source", monkeypatch), []
    for folder, set_id in (("", None), ("day", "day"), ("day", None), ("", None)):
        index(folder, set_id=set_id)
        runs.append(index.job)
    owner = index.caller.user
    sample = start_sample(project, owner, "few", "day", 2)
    run_jobs()
    report = start_leak_report(project, owner, "day", "few")
    run_jobs()

    def lineage():
        found = [each for one in project.sets.listed() for each in find_origins(one) + find_uses(one, [project])]
        return sorted(each.url for each in found if "/jobs/" in each.url)

    before = lineage()
    assert expire(project, days=89)["jobs"] == 0
    assert expire(project, days=2)["jobs"] == 1
    assert users_jobs(project) == {*runs[1:], sample, report} and lineage() == before and len(before) == 4
    assert set(Problem.objects.values_list("job", flat=True)) == {runs[3].pk}
    browser = signed_in(owner)
    gone = browser.get(f"/projects/local/jobs/{runs[0].pk}/")
    assert gone.status_code == 404 and "expires 90 days after it ends" in gone.text
    for job in project.jobs.all():
        assert browser.get(f"/projects/local/jobs/{job.pk}/").status_code == 200

    project.sets.listed().delete()
    expire(project, days=2)
    assert users_jobs(project) == set(runs[2:])


def test_the_jobs_that_the_trash_duplicates_and_evaluations_read_stay(project):
    add_random_scenes(project, 3)
    evaluation = evaluate(project, "old")
    needed = {*project.jobs.all(), ended(project, "rename_labels", done=1), ended(project, "delete_label_source")}
    project.changes.create(
        key=project.jobs.last().change_key, job=project.jobs.last(), keep=True, asset_count=1, member_count=0
    )
    ended(project, "enrich")
    needed |= {ended(project, "enrich"), ended(project, "enrich", "failed", done=5)}
    ended(project, "enrich", "cancelled")
    needed.add(project.jobs.create(kind="export", state="running"))
    expire(project, days=91)
    assert users_jobs(project) == needed and is_grouping_unfinished(project)
    evaluation.delete()
    assert expire(project, days=2)["jobs"] == 2


def test_a_job_with_many_problems_goes_in_batches_and_cannot_be_found_meanwhile(project, monkeypatch):
    monkeypatch.setattr(records, "ROWS_PER_BATCH", 2)
    monkeypatch.setattr(jobs, "_SECONDS_PER_CHUNK", -1)
    job = ended(project, "export", "failed")
    Problem.objects.bulk_create(Problem(job=job) for _ in range(5))
    job.chunks.create(step="write", turn=0, state="halted", due_at=timezone.now())
    wait(91)
    schedule.apply_retention()
    while job.problems.count() == 5:
        runner.run_chunk(claim_chunk())
    assert job.problems.count() == 3
    with pytest.raises(NotFound, match="expires"):
        find_job(project, job.pk)
    run_jobs()
    assert not users_jobs(project) and not Problem.objects.exists() and not Chunk.objects.filter(job=job).exists()


@pytest.mark.slow
def test_cached_results_go_and_a_diff_is_made_again(project, tmp_path):
    add_files(project, tmp_path, range(2))
    old, new = (committed(project, create_set(project, None, f"s{n}", f'asset.name = "{n}.jpg"')) for n in range(2))
    get_or_start_diff(old, new, None)
    run_jobs()
    entries, space = bytes(Diff.objects.get().entries), project.spaces.create(name="siglip")
    for name in ("a bear", "a car"):
        space.phrases.create(text=name)
        project.query_images.create(key=name, given_at=timezone.now()).vectors.create(space=space)
    project.saved_views.create(name="bears", options={"text": " a  bear", "image": "a bear"})
    project.stored_orders.create(digest="a", shown_at=timezone.now())
    assert expire(project, days=29)["cached_results"] == 1
    assert expire(project, days=2)["cached_results"] == 3
    assert (space.phrases.get().text, project.query_images.get().key) == ("a bear", "a bear")
    assert get_or_start_diff(old, new, None).is_active
    run_jobs()
    assert bytes(get_or_start_diff(old, new, None).entries) == entries


@pytest.mark.slow
def test_sessions_tokens_and_audit_entries_go_when_their_time_is_up(project, monkeypatch):
    monkeypatch.setattr(records, "ROWS_PER_BATCH", 1)
    owner = user(project, "curator")
    signed_in(owner)
    with_token(owner)
    with_token(owner, expires_at=timezone.now() + timedelta(days=1))
    project.invitations.create(role="viewer", created_by=owner, expires_at=timezone.now() + timedelta(days=14))
    IdempotencyKey.objects.create(digest="a", status=200)
    AuditEntry.objects.all().delete()
    for _ in range(2):
        AuditEntry.objects.create(project=project, action="Edit")

    def count_after(days):
        expire(project, days)
        return [model.objects.count() for model in (IdempotencyKey, Invitation, Session, ApiToken, AuditEntry)]

    assert count_after(13) == [0, 1, 1, 2, 2]
    assert count_after(2) == [0, 0, 0, 2, 2]
    assert count_after(349) == [0, 0, 0, 1, 2]
    assert count_after(2) == [0, 0, 0, 1, 0]


def test_what_the_first_release_kept_gets_its_full_time_after_an_upgrade(project):
    job, entry = ended(project, "export"), AuditEntry.objects.create(project=project, action="Edit")
    with_token(user(project, "viewer"), expires_at=timezone.now())
    wait(1_000)
    MigrationRecorder.Migration.objects.update(applied=timezone.now())

    def count_after(days):
        expire(project, days)
        return [
            project.jobs.filter(pk=job.pk).count(),
            ApiToken.objects.count(),
            AuditEntry.objects.filter(pk=entry.pk).count(),
        ]

    assert [count_after(days) for days in (89, 2, 275)] == [[1, 1, 1], [0, 0, 1], [0, 0, 0]]


def test_expired_removals_from_a_set_share_a_row(project):
    ids = add_records(project, [(number, {}) for number in range(3)])
    cars = create_set(project, None, "cars", "")
    for each in ids:
        remove_members(cars, ids=[str(each)])
    expire(project, days=91)
    assert not project.changes.exists() and len(ExpiredRemoval.objects.get().packed_ids) == 3 * 8


def test_the_sweep_starts_each_job_once_when_it_is_due_and_one_worker_at_a_time(project, monkeypatch):
    def sweep():
        monkeypatch.setattr(schedule, "_idle_until", 0)
        runner.sweep()
        return dict(project.jobs.values_list("kind", "pk"))

    wait(2)
    young = create_project("young")
    with psycopg.connect(**get_connection_options()) as other_worker:
        other_worker.execute("SELECT pg_advisory_xact_lock(%s)", [schedule._LOCK])
        assert not sweep()
    first = sweep()
    assert list(first) == ["expire"] and not young.jobs.exists()
    wait(2)
    assert sweep() == first
    run_jobs()
    assert sweep() != first and project.jobs.count() == 1
    run_jobs()
    assert sweep() == sweep()
    wait(4)
    assert set(sweep()) == {"expire", "clean_up"}
