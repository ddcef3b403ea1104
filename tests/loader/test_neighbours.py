"""Streams work in Hugging Face's datasets, Ray Data and MLflow. `make .venv-trainers/installed` installs those."""

import os
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.images import write_image, write_text
from tests.support.media import write_video

pytestmark = pytest.mark.long


@pytest.fixture
def run_python(server, sec, tmp_path):
    """Fill the project, and return a function that runs a script. The libraries send nothing and stay on loopback."""
    python, source, home = needs.trainers_python(), tmp_path / "source", tmp_path / "home"
    images = [
        write_image(source / f"drive/{('left', 'right')[n % 2]}/{n // 2}.jpg", n, (32, 24 + 8 * (n % 3 == 0)))
        for n in range(22)
    ]
    write_video(source / "clip.mp4", frames=5)
    sec.index(source, sensors="{sequence}/{sensor}/{step}.*")
    boxes = [
        {"label": "cup", "bbox": [1, 2, 9, 8], "full": True},
        {"label": "mat", "polygons": [[[1, 1], [9, 1], [5, 9]]]},
    ]
    records = [
        {"uri": image, "metadata": {"big": 2**53 + 1}, "annotations": boxes[: n % 3]} for n, image in enumerate(images)
    ]
    sec.create_set("pictures", ids=sec.add_assets(records))
    sec.create_set("video", 'asset.type = "video"')
    # Without this file, Ray asks the clouds' metadata addresses where it runs, even if it is to report nothing.
    write_text(home / "ray_bootstrap_config.yaml", "provider: {type: local}\n")
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONPATH": str(needs.CHECKOUT)}
    environment |= {"SCENEBOX_URL": server.url, "SCENEBOX_TOKEN": server.token}
    environment |= dict.fromkeys(["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"], "1")
    environment |= dict.fromkeys(["MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK"], "true")
    environment |= dict.fromkeys(["RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"], "0")

    def run(*arguments):
        done = subprocess.run([python, *arguments], env=environment, cwd=home, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2_000:] + done.stderr[-6_000:]

    return run


@pytest.mark.parametrize("library", ["huggingface", "ray"])
def test_each_sample_comes_once_over_shards_workers_and_ranks(sec, run_python, library):
    run_python(Path(__file__).with_name("scripts") / "neighbours.py", library, sec.project)
    assert [run["name"] for run in sec.runs("pictures@v1")] == ["neighbour"]


def test_the_example_links_an_mlflow_run_and_its_version(sec, run_python, tmp_path):
    run_python(needs.CHECKOUT / "examples" / "log_to_mlflow.py", "pictures", "--project", sec.project)
    with closing(sqlite3.connect(tmp_path / "home" / "mlflow.db")) as store:
        [(run_id, version)] = store.execute("SELECT run_uuid, value FROM params WHERE key = 'scenebox.version'")
        assert list(store.execute("SELECT name FROM datasets")) == [(version,)] == [("pictures@v1",)]
        assert list(store.execute("SELECT value FROM metrics")) == [(22,)]
    [run] = sec.runs(version)
    assert run["url"].endswith(f"/runs/{run_id}")
