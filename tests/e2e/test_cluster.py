"""Two web servers and two workers, on outside PostgreSQL, Redis and S3."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.support.cluster import SECRET_KEY
from tests.support.faults import FAULTS, SCENARIOS, kill_the_workers, run_scenarios
from tests.support.images import streamed
from tests.support.waiting import wait_until


def count_workers_that_ran(cluster, sec, step):
    return sum(
        any(line.get("project") == sec.project and line.get("step") == step for line in worker.lines())
        for worker in cluster.workers
    )


def read_metrics(web):
    text = urllib3.request("GET", f"{web.url}/metrics", headers={"Authorization": f"Bearer {web.token}"}).data.decode()
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


@pytest.mark.long
def test_a_job_spreads_over_all_workers_and_a_short_one_overtakes_it(cluster, gate, source, new_project):
    sec, other = new_project(), new_project()
    other.index(f"{source}/b", set_id="short")
    with ThreadPoolExecutor(2) as pool:
        holds = [gate.hold(rf"GET /\S+/{name}\.jpg") for name in ("a/0000", "a/0510", "c/0359")]
        indexing = pool.submit(sec.index, source, set_id="long")
        for hold in holds:
            hold.wait()
        gate.release()
        assert indexing.result().added == 1_009

        holds = [gate.hold(r"PUT /\S+\.tar") for _ in range(5)]
        packing = pool.submit(sec.get_streamable_set, "long")
        holds[3].wait()
        busy = read_metrics(cluster.webs[1])
        assert (busy["scenebox_chunks", "running"], busy["scenebox_chunks", "waiting"] > 0) == (4, True)
        committing = pool.submit(other.commit_set, "short")
        wait_until(lambda: cluster.webs[0].jobs(other, "commit"), "the short job")
        holds[0].released.set()
        assert (committing.result(20), packing.done()) == ("short@v1", False)
        gate.release()
        assert len(streamed(packing.result())) == 1_009
    assert [count_workers_that_ran(cluster, sec, step) for step in ("read_files", "build_shard")] == [2, 2]


@pytest.mark.long
def test_either_web_server_has_every_write_session_and_key_and_neither_keeps_media(cluster, source, new_project):
    first, second = cluster.webs
    sec = new_project()
    twin = second.client(sec.project)
    sec.index(f"{source}/b", set_id="all")
    ids = sec.assets_in_set("all")
    for number, (writer, reader) in enumerate([(sec, twin), (twin, sec)] * 3):
        writer.update_metadata(ids[number], {"mark": "aB"[number % 2]})
        assert reader.count("exists(mark)") == number + 1
    # Text sorts by code point, though this database sorts text as English does.
    assert [asset["metadata"]["mark"] for asset in twin.search("exists(mark)", sort="mark")] == [*"BBBaaa"]
    assert sec.public_key() == twin.public_key()
    assert len(streamed(twin.get_streamable_set("all"))) == 130
    browser = first.browser()
    for web in cluster.webs:
        assert browser.get(f"{web.url}/projects/{sec.project}/assets/{ids[0]}/thumbnail").content[:2] == b"\xff\xd8"
    files = [path for role in (*cluster.webs, *cluster.workers) for path in role.folder.rglob("*") if path.is_file()]
    assert not [path for path in files if path.exists() and b"JFIF" in path.read_bytes()]


@pytest.mark.long
def test_metrics_count_over_all_of_a_servers_processes(cluster, source, new_project):
    web, sec = cluster.webs[1], new_project()
    sec.index(f"{source}/b")
    refused = ("scenebox_requests_total", "GET", "/api/v1/projects/", "401")
    before = read_metrics(web)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: urllib3.PoolManager().request("GET", f"{web.url}/api/v1/projects/"), range(40)))
    after = read_metrics(web)
    assert after[refused] - before.get(refused, 0) == 40
    assert (after["scenebox_assets", sec.project], after["scenebox_jobs", "index", "succeeded"] > 0) == (130, True)


@pytest.fixture(scope="module")
def undisturbed(running_cluster, gate, source, tmp_path_factory):
    return run_scenarios(None, running_cluster, gate, source, tmp_path_factory.mktemp("undisturbed"))


@pytest.mark.parametrize(
    "fault",
    [fault if fault is kill_the_workers else pytest.param(fault, marks=pytest.mark.long) for fault in FAULTS],
    ids=lambda fault: fault.__name__,
)
def test_after_a_fault_in_the_middle_every_job_has_the_undisturbed_result(
    fault, undisturbed, cluster, gate, source, tmp_path
):
    outcomes = run_scenarios(fault, cluster, gate, source, tmp_path)
    for scenario in SCENARIOS:
        assert outcomes[scenario] == undisturbed[scenario], scenario.__name__


def test_logs_are_json_and_hold_no_secret(cluster, source, new_project):
    web, sec = cluster.webs[0], new_project()
    sec.index(f"{source}/b")
    web.browser()
    logs = [role.lines() for role in (*cluster.webs, *cluster.workers)]
    [request] = [line for line in logs[0] if line.get("project") == sec.project and line["route"].endswith("/index/")]
    assert (request["method"], request["status"], request["user"]) == ("POST", 202, "admin")
    assert "/sign-in/<str:code>/" in {line.get("route") for line in logs[0]}
    secrets = [web.token, SECRET_KEY, cluster.postgres.PASSWORD, cluster.redis.PASSWORD]
    assert not [secret for secret in [*secrets, os.environ["AWS_SECRET_ACCESS_KEY"]] if secret in str(logs)]
    assert not re.search(r"/sign-in/\w{10}", str(logs))
