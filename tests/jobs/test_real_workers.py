"""Turns, limits and repeated requests on a real `scenebox serve`."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg
import pytest

from scenebox import QueryError
from tests.support.images import write_images, write_text
from tests.support.server import Server
from tests.support.waiting import wait_until


def connect(server):
    return psycopg.connect(host=str(server.socket_folder), user="scenebox", dbname="postgres", autocommit=True)


def count_sessions(database, condition):
    return database.execute(f"SELECT count(*) FROM pg_stat_activity WHERE {condition}").fetchone()[0]


def get_states(server, sec, kind):
    return [job["state"] for job in server.jobs(sec, kind)]


def test_another_projects_job_ends_while_exports_hold_every_process(real_server, real_sec, tmp_path, settings):
    folder = write_images(tmp_path / "images", 2)[0].parent
    real_sec.index(folder, set_id="all")
    other, processes = real_server.new_project(f"{real_sec.project}-other"), settings.SCENEBOX_WORKER_PROCESSES
    with connect(real_server) as database, ThreadPoolExecutor(1) as pool:
        # Each export commits first, and its chunk then waits for the project's store for as long as the test likes.
        lock = "SELECT pg_advisory_lock(hashtextextended('store ' || id, 0)) FROM accounts_project WHERE name = %s"
        database.execute(lock, [real_sec.project])
        for number in range(processes + 2):
            body = {"splits": {f"part{number}": "all"}, "format": "coco"}
            assert real_server.api("POST", f"projects/{real_sec.project}/exports/", json=body).status == 202
        is_held = "wait_event = 'advisory' AND application_name LIKE 'scenebox chunk%'"
        wait_until(lambda: count_sessions(database, is_held) >= processes, "every process to be held")
        before = {process.pid for process in real_server.descendants() if process.name() != "postgres"}
        assert pool.submit(other.index, folder).result(60).added == 2
        assert "succeeded" not in get_states(real_server, real_sec, "commit_and_export")
    wait_until(lambda: set(get_states(real_server, real_sec, "commit_and_export")) == {"succeeded"}, "the exports")
    [worker] = [each for each in psutil.Process(real_server.process.pid).children() if "--prepared" in each.cmdline()]
    wait_until(lambda: {each.pid for each in worker.children()} <= before, "the spare process to end")


@pytest.mark.long
def test_a_costly_stream_stops_at_the_limit_or_when_cancelled_and_an_import_outlasts_the_database(tmp_path):
    settings = {"SCENEBOX_QUERY_SECONDS": "5", "SCENEBOX_WORKER_PROCESSES": "2"}
    with Server(tmp_path / "data", **settings) as server, connect(server) as database, ThreadPoolExecutor(1) as pool:
        sec, folder = server.client(), write_images(tmp_path / "images", 200)[0].parent
        sec.index(folder)
        sec.add_assets({"uri": str(path), "metadata": {"text": "1 " * 4_000}} for path in folder.iterdir())
        costly = " or ".join(f'text matches "*1*x{number}"' for number in range(1_500))
        is_working = "state = 'active' AND application_name LIKE 'scenebox chunk%'"
        is_working += " AND query_start < now() - interval '1 second'"
        with pytest.raises(QueryError, match="more than 5 seconds"):
            sec.get_streamable_set(query=costly)
        streaming = pool.submit(sec.get_streamable_set, query=costly)
        wait_until(lambda: count_sessions(database, is_working), "the query")
        server.api("POST", f"projects/default/jobs/{server.jobs(sec, 'commit')[-1]['id']}/cancel/")
        assert "was cancelled" in str(streaming.exception())
        wait_until(lambda: not count_sessions(database, is_working), "the query to stop")
        assert "due to user request" in (server.data_dir / "database.log").read_text()

        database.execute("BEGIN; LOCK jobs_idempotencykey IN SHARE MODE")
        importing = pool.submit(sec.import_metadata, write_text(tmp_path / "table.csv", "file,rain\n0000.jpg,1\n"))
        wait_until(lambda: database.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone(), "the request")
        for process in server.descendants():
            if process.name() == "postgres" and process.ppid() == server.process.pid:
                process.kill()
                break
        assert importing.result().updated == 1
        assert get_states(server, sec, "import_metadata") == ["succeeded"]
        database.close()
