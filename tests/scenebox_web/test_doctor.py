"""`scenebox doctor` names what is wrong and what to do, and its exit code says whether anything is."""

import json
import os
import shutil
from datetime import timedelta

import pytest
from django.db.models.functions import Now

from curation.assets.models import Source
from curation.assets.sources import register_source
from curation.core.sql import execute
from curation.jobs.models import Chunk, Job
from curation.storage import Credentials
from scenebox_web.cli.main import main
from scenebox_web.data_dir import DataDir
from scenebox_web.doctor import disks, files, services
from scenebox_web.doctor.findings import Finding, Status
from scenebox_web.monitoring import workers
from scenebox_web.store_owner import claim_store
from tests.support.aws import ACCESS_DENIED, GLACIER, AwsDouble
from tests.support.cluster import Cluster
from tests.support.images import write_images
from tests.support.server import Server, run

CLOSED_PORT = "http://127.0.0.1:9"


def run_doctor(*arguments, **settings):
    """Return the exit code and the findings. Those of the disks are left out, as they depend on this machine."""
    done = run("doctor", "--json", *arguments, **settings)
    report = json.loads(done.stdout)
    assert (done.stderr, report["ok"]) == ("", done.returncode == 0)
    assert all(bool(found["advice"]) == (found["status"] != "ok") for found in report["findings"])
    return done.returncode, [Finding(**found) for found in report["findings"] if found["check"] != "disk"]


def list_faults(findings):
    return [(finding.check, finding.status) for finding in findings if finding.status != Status.OK]


def assert_finding(findings, status, *words):
    [finding] = findings
    assert finding.status == status, finding
    assert all(each in f"{finding.message} {finding.advice}" for each in words), finding


@pytest.fixture
def aws():
    with AwsDouble() as double:
        yield double


def test_a_running_server_is_checked_down_to_its_signed_urls(real_server, real_sec, tmp_path):
    for name in ("here", "gone"):
        write_images(tmp_path / name, 1)
        real_sec.index(tmp_path / name)
    shutil.rmtree(tmp_path / "gone")
    code, findings = run_doctor("--data-dir", real_server.data_dir)
    findings = [each for each in findings if each.check != "source" or str(tmp_path) in each.message]
    assert (code, list_faults(findings)) == (1, [("source", "failed")]), findings
    database, _, workers_found, _, store, gone, here = findings
    assert_finding([database], "ok", "PostgreSQL 18")
    assert_finding([workers_found], "ok", "1 running", "was answered")
    assert_finding([gone], "failed", real_sec.project, "no folder", "Mount it")
    assert all("signed URL was fetched from the web server" in each.message for each in (store, here))
    assert not list((real_server.data_dir / "store").glob("check-*"))


@pytest.mark.slow
def test_a_server_that_was_never_started_is_checked_too(tmp_path):
    code, findings = run_doctor("--data-dir", tmp_path / "data")
    assert (code, (tmp_path / "data").exists()) == (1, False)
    assert_finding(findings, "failed", "no database yet")


@pytest.mark.long
def test_a_server_that_is_down_is_checked_too(tmp_path):
    with Server(tmp_path / "data"):
        assert run_doctor("--data-dir", tmp_path / "data")[0] == 0
    code, findings = run_doctor("--data-dir", tmp_path / "data", SCENEBOX_SECRET_KEY="another key")
    faults = [("database", "failed"), ("workers", "failed"), ("web server", "failed"), ("store", "warning")]
    assert (code, list_faults(findings)) == (1, faults)
    assert DataDir(str(tmp_path / "data")).read_state("database-socket") is None
    assert_finding(run_doctor("--data-dir", tmp_path / "data", SCENEBOX_URL_TTL="1h")[1], "failed", "SCENEBOX_URL_TTL")


@pytest.mark.long
def test_a_cluster_is_checked_while_its_parts_go_down(postgres, aws, tmp_path):
    store = {"AWS_ENDPOINT_URL": aws.url, "SCENEBOX_STORE": "s3://bucket/store", "SCENEBOX_WORKER_PROCESSES": "1"}
    names = {"SCENEBOX_ALLOWED_HOSTS": "scenebox.test,127.0.0.1", "SCENEBOX_BEHIND_HTTPS": "1"}
    with Cluster(tmp_path, postgres, webs=1, workers=1, **store, **names) as cluster:
        settings = cluster.webs[0].environment
        code, findings = run_doctor(**settings)
        assert (code, list_faults(findings)) == (0, []), findings
        cluster.workers[0].kill()
        cluster.redis.kill()
        code, findings = run_doctor(**settings)
        assert (code, list_faults(findings)) == (1, [("broker", "failed"), ("workers", "failed")]), findings
    url = settings["DATABASE_URL"].replace(f":{postgres.port}/", ":9/")
    code, more = run_doctor(**settings | {"DATABASE_URL": url})
    assert (code, [each.check for each in more if each.status == "ok"]) == (1, ["store"])
    assert not any(secret in str(findings + more) for secret in (postgres.PASSWORD, cluster.redis.PASSWORD))


@pytest.mark.parametrize(
    ("status", "options", "code"),
    [("ok", ["--strict"], 0), ("skipped", [], 0), ("warning", [], 0), ("warning", ["--strict"], 3), ("failed", [], 1)],
)
def test_the_exit_code_serves_scripts(status, options, code, monkeypatch, capsys, tmp_path):
    finding = Finding("source", Status(status), "/odd\x1b[31m at redis://:PRIVATE@host", "Rename it.")
    monkeypatch.setattr("scenebox_web.doctor.examination.examine", lambda *_: [finding])
    monkeypatch.setenv("SCENEBOX_DATA_DIR", str(tmp_path))
    assert main(["doctor", *options]) == code
    printed = capsys.readouterr().out
    assert "/odd\\x1b[31m at redis://[hidden]@host\n" in printed and "What to do: Rename it." in printed


def test_an_old_a_read_only_and_an_unmigrated_database_are_named(db, monkeypatch):
    assert list_faults(services.check_database()) == []
    for version, words in [(15, "Upgrade PostgreSQL"), (99, "Put pg_dump 99 on the PATH")]:
        with monkeypatch.context() as patch:
            patch.setattr("scenebox_web.maintenance.dumps.get_server_version", lambda version=version: version)
            assert_finding(list(services.check_database())[1:], "warning", words)
    execute("DELETE FROM django_migrations WHERE app = 'axes'")
    execute("SET LOCAL transaction_read_only = on")
    _, read_only, behind = services.check_database()
    assert_finding([read_only], "failed", "takes no writes")
    assert_finding([behind], "failed", "migrates the database")


def test_workers_that_are_missing_deaf_busy_or_behind_are_told_apart(project, monkeypatch):
    assert_finding(services.check_workers(True, True), "failed", "No worker", "scenebox serve")
    workers.announce()
    execute("SELECT pg_stat_clear_snapshot()")
    monkeypatch.setattr(services, "_PING_SECONDS", 0.01)
    assert_finding(services.check_workers(False, False), "failed", f"1 running ({os.getpid()}@", "broker")
    assert_finding(services.check_workers(False, True), "failed", "None has answered", "CELERY_BROKER_URL")
    job, hour = Job.objects.create(project=project), timedelta(hours=1)
    Chunk.objects.create(job=job, turn=0, state="running", due_at=Now() + hour)
    assert_finding(services.check_workers(False, True), "ok", "busy")
    Chunk.objects.create(job=job, turn=1, due_at=Now() - hour)
    assert_finding(list(services.check_workers(False, True))[1:], "warning", "Add workers")


def test_a_web_server_that_does_not_answer_or_is_something_else_fails(aws):
    assert_finding(services.check_web_server(services.WebServer(CLOSED_PORT, {}), False), "failed", "Cannot reach")
    assert_finding(services.check_web_server(services.WebServer(aws.url, {}), False), "failed", "answers with 403")
    assert_finding(services.check_web_server(None, False), "skipped", "--url")


@pytest.mark.parametrize(
    ("megabytes", "inodes", "status"),
    [(9_000, 5_000, "ok"), (900, 5_000, "warning"), (9, 5_000, "failed"), (9_000, 5, "failed")],
)
def test_a_disk_is_short_of_space_or_of_files(megabytes, inodes, status, monkeypatch, tmp_path):
    disk = os.statvfs_result((4_096, 2**20, 10_000, megabytes, megabytes, 10**6, inodes, inodes, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: disk)
    findings = list(disks.check_disks(DataDir(str(tmp_path / "not made yet"))))
    assert {finding.status for finding in findings} == {status}
    assert all(name in str(findings) for name in ("the database", "the store", "the query cache", "temporary files"))


def test_a_store_in_a_bucket_is_used_and_its_signed_url_fetched(db, aws, settings):
    settings.SCENEBOX_STORE, settings.SCENEBOX_STORE_LOGIN = "s3://bucket", Credentials(aws.url, **aws.KEYS)
    assert_finding(list(files.check_store(None, True))[1:], "warning", "No server has used it")
    marker = claim_store()
    assert_finding(files.check_store(None, True), "ok", "signed URL was fetched")
    settings.SCENEBOX_STORE_LOGIN = Credentials(aws.url, CLOSED_PORT, **aws.KEYS)
    assert_finding(files.check_store(None, True), "warning", "not at the public one")
    aws.url_refusal = ACCESS_DENIED
    assert_finding(files.check_store(None, True), "failed", "403: AccessDenied", "policy")
    assert list(aws.objects) == [marker]


@pytest.mark.django_db(transaction=True)
def test_each_source_gets_its_own_finding(project, aws, tmp_path):
    project.sources.all().delete()
    for key in ("cold/a", "mixed/a", "mixed/b", "sound/a"):
        aws.put(key, b"content")
    aws.refusals = {"cold/a": GLACIER, "mixed/a": GLACIER}
    for name in ("cold", "empty", "mixed", "sound", "undecryptable"):
        register_source(project, f"s3://bucket/{name}", None, {"endpoint": aws.url, **aws.KEYS})
    Source.objects.filter(uri__endswith="undecryptable").update(encrypted_secret="v1:of another key")
    unmounted = register_source(project, str(tmp_path / "source"), None)
    project.assets.create(source=unmounted, uri=f"{unmounted.uri}/a.jpg", name_key=0, metadata={})
    folder, cold, empty, mixed, sound, undecryptable = ([finding] for finding in files.check_sources(None))
    assert_finding(folder, "failed", "empty, though assets", "Mount it")
    assert_finding(cold, "failed", "Restore it")
    assert_finding(empty, "ok", "no file")
    assert_finding(mixed, "warning", "Restore it", "Other files work")
    assert_finding(sound, "ok", "s3://bucket/sound in local", "signed URL was fetched")
    assert_finding(undecryptable, "failed", "Enter it again")
