"""A server that a team has worked on and left in mid-work, and the checks that a later version carries on with it.

test_upgrade.py has each release make one. tests/stored keeps the backup of one for each version of the formats.
"""

import hashlib
import html
import re
from dataclasses import dataclass

import psycopg
import pytest
import requests

from scenebox import PermissionDenied
from tests.released.scripts import fill_workspace
from tests.support.images import write_coco, write_images
from tests.support.server import Server
from tests.support.waiting import wait_until

PASSWORD = "the curator's password"
_PAGES = "/projects/default"
# A stored backup is old enough for the server to start the jobs of retention.
_IS_USERS_JOB = "kind NOT IN ('expire', 'clean_up')"
# A job's first chunk runs and all later ones wait, which leaves the job as a crash would, at a known step.
_HOLD_CHUNKS = """
    CREATE FUNCTION hold_chunk() RETURNS trigger LANGUAGE plpgsql
        AS $$ BEGIN NEW.due_at = '2999-01-01'; RETURN NEW; END $$;
    CREATE TRIGGER hold_chunks BEFORE INSERT ON jobs_chunk
        FOR EACH ROW WHEN (NEW.turn > 0) EXECUTE FUNCTION hold_chunk();
"""


@dataclass
class Workspace:
    server: Server
    expected: dict


def fill(code, server, vendor):
    """Have `code` work on its own running server, and return what it must be found to hold, as JSON values."""
    # Backups include the demo's folder, so the originals travel with them.
    source = server.data_dir / "demo" / "photos"
    boxes = {path.name: [{"bbox": [1, 2, 3 + n, 4]}] for n, path in enumerate(write_images(source, 12))}
    write_coco(source / "labels.json", boxes)
    vendor.capacity = 3
    login = {"SCENEBOX_URL": server.url, "SCENEBOX_TOKEN": server.token}
    expected = code.run_script("fill_workspace", source, vendor.login, **login)

    browser = sign_in(server)
    submit(browser, f"{server.url}{_PAGES}/dashboards/save/", name="Rain at a glance", set="rainy")
    page = submit(browser, f"{server.url}/tokens/make/", name="training", days="never", read_only="on")
    expected["read_only_token"] = re.search(r"sbx_[\w-]{40,}", page.text)[0]
    user = {"username": "curator", "password1": PASSWORD, "password2": PASSWORD, "usable_password": "true"}
    submit(browser, f"{server.url}/admin/auth/user/add/", **user)
    call(server, "POST", "members/", username="curator", role="curator")
    call(server, "PATCH", "sets/train-a/", name="First half", locked=True)

    expected["unfinished_jobs"] = _leave_jobs_unfinished(server, browser, source, expected["ids"])
    expected["audit_actions"] = read_audit_actions(server)
    # Nothing may start by itself later: the vendor's port will be closed, or somebody else's.
    execute(server, "UPDATE labeling_round SET poll_due_at = '2999-01-01'")
    execute(server, "UPDATE indexing_schedule SET next_run_at = '2999-01-01'")
    return expected


def _leave_jobs_unfinished(server, browser, source, ids):
    """Start jobs of several kinds, let each take its first step, and return their ids by kind."""
    wait_until(lambda: not execute(server, "SELECT id FROM jobs_chunk"), "the scheduled index job")
    write_images(source.with_name("more"), 3, size=(16, 16))
    [(last_finished,)] = execute(server, "SELECT max(id) FROM jobs_job")
    execute(server, _HOLD_CHUNKS)
    call(server, "POST", "index/", source=str(source.with_name("more")), set_id="more")
    call(server, "POST", "streamable-sets/", set_id="train@v1", compression="gzip")
    call(server, "POST", "sets/train-b/versions/", message="Unfinished")
    call(server, "POST", "exports/", set_id="train@v1", format="coco", media=True)
    call(server, "POST", "diffs/", old="train@v1", new="train@v2")
    call(server, "POST", "verifications/", version="train@v1")
    call(server, "POST", "enrich/", query='asset.name >= "0010"')
    call(server, "POST", "rounds/1/review/", verdict="rejected", ids=[ids[1]], comment="Too loose.")
    submit(browser, f"{server.url}{_PAGES}/tag/", ids=" ".join(ids[:5]), tags="checked")
    first_chunks = "SELECT id FROM jobs_chunk WHERE turn = 0 AND state != 'done'"
    wait_until(lambda: not execute(server, first_chunks), "the first chunks")
    execute(server, "DROP FUNCTION hold_chunk CASCADE")
    return dict(execute(server, f"SELECT kind, id FROM jobs_job WHERE id > {last_finished}"))


class WorkspaceChecks:
    """Tests for a subclass that has a `workspace` fixture. Those that change nothing come first."""

    def test_assets_sets_versions_embeddings_and_the_round_are_as_they_were(self, workspace):
        contents = fill_workspace.read_contents(workspace.server.client(), workspace.expected["ids"])
        assert without_new_keys(contents, workspace.expected["contents"]) == workspace.expected["contents"]

    def test_old_packs_stream_in_the_same_order_and_resume_without_packing_again(self, workspace):
        server, expected = workspace.server, workspace.expected
        count_jobs = f"SELECT count(*) FROM jobs_job WHERE {_IS_USERS_JOB}"
        sec, jobs_before = server.client(), execute(server, count_jobs)
        assert fill_workspace.stream_packs(sec) == expected["orders"]
        loader = sec.get_streamable_set("train@v2", compression="gzip").batches(**fill_workspace.LOADER)
        loader.load_state_dict(expected["loader_state"])
        assert fill_workspace.streamed_ids(loader) == expected["rest_of_epoch"]
        assert execute(server, count_jobs) == jobs_before

    def test_users_tokens_dashboards_and_the_audit_log_remain(self, workspace):
        server, browser = workspace.server, requests.Session()
        assert read_audit_actions(server) == workspace.expected["audit_actions"]
        reader = server.client(token=workspace.expected["read_only_token"])
        assert reader.count('in_set("First half")') == 6
        with pytest.raises(PermissionDenied):
            reader.create_set("refused")
        assert call(server, "GET", "sets/train-a/")["locked"]
        browser.get(f"{server.url}/sign-in/")
        submit(browser, f"{server.url}/sign-in/", username="curator", password=PASSWORD)
        dashboard = browser.get(f"{server.url}{_PAGES}/dashboards/1/").text
        assert "Rain at a glance" in dashboard
        charts = [html.unescape(path) for path in re.findall(r'class="drawing" hx-get="([^"]+)"', dashboard)]
        assert len(charts) == dashboard.count('data-width="0" data-height="1"') > 1
        assert all("?q=" in browser.get(server.url + path).text for path in charts)

    def test_a_page_and_the_api_log_a_change_in_the_same_words_as_before(self, workspace):
        server = workspace.server
        submit(sign_in(server), f"{server.url}{_PAGES}/dashboards/save/", name="Rain again", set="rainy")
        call(server, "POST", "members/", username="curator", role="curator")
        newest = read_audit_actions(server)[:2]
        assert len(set(newest)) == 2 and set(newest) <= set(workspace.expected["audit_actions"])
        assert len(read_audit_actions(server)) == len(workspace.expected["audit_actions"]) + 2

    def test_unfinished_jobs_finish(self, workspace, finished_jobs):
        sec, ids = workspace.server.client(), workspace.expected["ids"]
        kinds = {"index", "pack", "commit", "export", "diff", "verify", "enrich", "review_round", "edit"}
        assert {kind: job["error"] for kind, job in finished_jobs.items()} == dict.fromkeys(kinds)
        assert finished_jobs["commit"]["result"]["version"] == "train-b@v1"
        assert finished_jobs["export"]["result"]["annotations"] == 12
        assert sorted(sec.diff_versions("train@v1", "train@v2").metadata_changed) == sorted(ids[:4])
        assert (sec.count('asset.tags = "checked"'), sec.count("exists(asset.blur)")) == (5, 6)
        samples = sec.get_streamable_set("train@v1", compression="gzip").batches(12, decode="bytes")
        [(originals, metadata, _)] = samples
        digests = [hashlib.sha256(original).hexdigest() for original in originals]
        assert (len(digests), digests) == (12, [entry["asset"]["sha256"] for entry in metadata])

    def test_the_rounds_own_results_are_hidden(self, workspace):
        sec = workspace.server.client()
        assert sec.count('object(source = "round-1")') > 0
        assert "round-1" not in {found["annotation"]["source"] for found in sec.search_objects()}

    def test_the_round_is_reviewed_to_its_end(self, workspace, finished_jobs):
        sec, ids = workspace.server.client(), workspace.expected["ids"]
        labeling_round = sec.labeling_round(1)
        labeling_round.accept()
        verdicts = {item["asset_id"]: item["verdict"] for item in labeling_round.items()}
        assert [verdicts[id_] for id_ in ids[:3]] == ["accepted", "rejected", "accepted"]
        merged = sec.search('object(label = "bear" and source = "ground_truth" and labeling_round = 1)')
        assert {asset["id"] for asset in merged} == {ids[0], ids[2]}

    def test_indexing_and_splitting_again_keep_what_is_there(self, workspace, finished_jobs):
        sec = workspace.server.client()
        report = sec.index(workspace.server.data_dir / "demo" / "photos")
        assert (report.added, report.updated, report.unchanged, report.annotations) == (0, 0, 12, 0)
        call(workspace.server, "PATCH", "sets/train-a/", locked=False)
        with pytest.warns(UserWarning, match="measured"):
            assert sec.split_set("train", {"a": 0.5, "b": 0.5}).kept == 12

    @pytest.fixture(scope="class")
    @classmethod
    def finished_jobs(cls, workspace):
        """The jobs that were left unfinished, by kind, once their chunks have come due and run."""
        server, job_ids = workspace.server, workspace.expected["unfinished_jobs"]
        is_waiting = f"state = 'pending' AND job_id IN (SELECT id FROM jobs_job WHERE {_IS_USERS_JOB})"
        waiting = execute(server, f"UPDATE jobs_chunk SET due_at = now() WHERE {is_waiting} RETURNING job_id")
        assert {job_id for (job_id,) in waiting} == set(job_ids.values())
        wait_until(lambda: not execute(server, "SELECT id FROM jobs_job WHERE finished_at IS NULL"), "the jobs")
        return {kind: call(server, "GET", f"jobs/{job_id}/") for kind, job_id in job_ids.items()}


def without_new_keys(actual, expected):
    """Return `actual` without the keys that `expected` lacks, at any depth. A later version may add keys."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: without_new_keys(value, expected[key]) for key, value in actual.items() if key in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(without_new_keys, actual, expected))
    return actual


def read_audit_actions(server):
    return [entry["action"] for entry in call(server, "GET", "audit-log/")["results"]]


def call(server, method, path, **body):
    """Call the default project's API, without waiting for a job that the call starts."""
    response = server.api(method, f"projects/default/{path}", json=body or None)
    assert response.status < 300, response.data
    return response.json() if response.data else None


def sign_in(server):
    """Return a browser session of the administrator, by the link that the server printed."""
    browser = requests.Session()
    browser.get(server.sign_in_link).raise_for_status()
    return browser


def submit(browser, url, **fields):
    response = browser.post(url, fields, headers={"X-CSRFToken": browser.cookies["scenebox_csrf"]})
    response.raise_for_status()
    return response


def execute(server, statement):
    """Run SQL on the server's embedded database, and return any rows."""
    with psycopg.connect(host=str(server.socket_folder), user="scenebox", dbname="postgres") as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None
