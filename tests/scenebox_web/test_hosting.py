"""Starting in a container, and on a managed database."""

import pytest
from django.db import ProgrammingError, transaction

from curation.core.sql import execute, fetch_all
from scenebox_web.cores import count_cores
from scenebox_web.store_owner import claim_store, refuse_unless_only_owner


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9000000 100000"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "250000 100000", "pod/app/cpu.max": "800000 100000"}, 3),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "40", "cpu/cpu.cfs_period_us": "10"}, 4),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        ("", {}, 64),
    ],
)
def test_the_cores_follow_a_containers_quota(groups, files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64))
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert count_cores(tmp_path) == cores


def test_the_store_is_claimed_though_the_database_withholds_its_identifier(project):
    # The test's transaction takes all of this back.
    execute("REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC")
    execute("CREATE ROLE tenant")
    execute("SET LOCAL ROLE tenant")
    with pytest.raises(ProgrammingError, match="permission denied"), transaction.atomic():
        fetch_all("SELECT * FROM pg_control_system()")
    assert claim_store()
    refuse_unless_only_owner()
    execute("RESET ROLE")
