"""The built package, installed outside the checkout. These tests use the package index."""

import shutil
import subprocess
import sys
import zipfile

import pytest
import urllib3

from tests.support import needs
from tests.support.images import write_coco, write_images
from tests.support.server import Server, server_environment

MAIN_JOB = """
import importlib.util, sys
from scenebox.clients import SceneEngineClient

sec = SceneEngineClient()
sec.index(sys.argv[1])
sec.create_set("cats", query='object(label = "cat")')
[(images, metadata, annotations)] = sec.get_streamable_set("cats").batches(8)
print(images.shape, annotations[0][0]["bbox"], [name for name in ("django", "torch") if importlib.util.find_spec(name)])
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree, so that uncommitted changes are tested too."""
    git, folder = needs.program("git"), tmp_path_factory.mktemp("repository")
    listed = subprocess.check_output([git, "ls-files", "-co", "--exclude-standard"], cwd=needs.CHECKOUT, text=True)
    for name in listed.splitlines():
        if (needs.CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(needs.CHECKOUT / name, folder / name)
    author = ["-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Working tree"]):
        subprocess.run([git, *arguments], cwd=folder, check=True, capture_output=True)
    return folder


def install(folder, requirement):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--constraint", needs.CHECKOUT / "requirements-dev.txt", requirement], check=True)
    return folder / "bin"


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_a_wheel_serves_without_torch_and_a_git_install_is_a_client_without_django(repository, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Or each process would compile Django anew.
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, repository]
    subprocess.run(build, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {
        "scenebox",
        "scenebox_web",
        "curation",
        "streaming",
    }
    assert "streaming/__init__.py" not in names  # It would overwrite mosaicml-streaming's.

    on_server = install(tmp_path / "server env", f"{wheel}[server]")
    on_client = install(tmp_path / "client env", f"git+{repository.as_uri()}")
    write_images(tmp_path / "images", 3)
    write_coco(tmp_path / "images" / "labels.json", {"0001.jpg": [{"bbox": [1, 2, 3, 4]}]})
    with Server(tmp_path / "data", command=[on_server / "scenebox"], cwd=tmp_path) as server:
        options = {"env": server_environment(SCENEBOX_URL=server.url, SCENEBOX_TOKEN=server.token), "cwd": tmp_path}
        assert b"3 added" in subprocess.check_output([on_client / "scenebox", "index", "images"], **options)
        printed = subprocess.check_output([on_client / "python", "-c", MAIN_JOB, "images"], **options)
        assert printed == b"(1, 3, 24, 32) [1.0, 2.0, 3.0, 4.0] []\n"
        for path in ("sign-in/", "static/scenebox/core/base.css", "static/admin/css/base.css"):
            assert urllib3.request("GET", f"{server.url}/{path}").status == 200
    assert subprocess.run([on_server / "python", "-c", "import torch"], capture_output=True).returncode == 1
    refused = subprocess.run([on_client / "scenebox", "serve"], capture_output=True, text=True, cwd=tmp_path)
    assert (refused.returncode, "[server] extra" in refused.stderr) == (1, True)
