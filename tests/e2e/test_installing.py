"""The built package, installed outside the checkout. The installs use the package index."""

import shutil
import subprocess
import sys
import zipfile

import pytest
import urllib3

from tests.support import needs
from tests.support.images import write_coco, write_images
from tests.support.server import Server, server_environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

CLIENT_SCRIPT = """
import importlib.util, sys
from scenebox.clients import SceneEngineClient

sec = SceneEngineClient(project=sys.argv[2])
sec.index(sys.argv[1])
sec.create_set("cats", query='object(label = "cat")')
[(images, metadata, annotations)] = sec.get_streamable_set("cats").batches(8)
print(images.shape, annotations[0][0]["bbox"], [name for name in ("django", "torch") if importlib.util.find_spec(name)])
"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Return a git repository of the working tree, so that uncommitted changes are tested too."""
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


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, repository]
    subprocess.run(build, check=True, capture_output=True)
    [path] = folder.glob("*.whl")
    return path


def install(folder, requirement):
    """Make a virtual environment that holds the requirement, and return its folder of programs."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "--constraint", needs.CHECKOUT / "requirements-dev.txt", requirement], check=True)
    return folder / "bin"


@pytest.fixture(scope="module")
def client_programs(repository, tmp_path_factory):
    """Install the client alone from git, and return its folder of programs."""
    return install(tmp_path_factory.mktemp("client env"), f"git+{repository.as_uri()}")


def check_client(programs, server, folder):
    """Index and stream with the installed client, which must have neither Django nor torch."""
    write_images(folder / "images", 3)
    write_coco(folder / "images" / "labels.json", {"0001.jpg": [{"bbox": [1, 2, 3, 4]}]})
    project = server.new_project("installed").project
    options = {"env": server_environment(SCENEBOX_URL=server.url, SCENEBOX_TOKEN=server.token), "cwd": folder}
    indexing = [programs / "scenebox", "index", "images", "--project", project]
    assert b"3 added" in subprocess.check_output(indexing, **options)
    assert subprocess.check_output([programs / "scenebox", "count", "--project", project], **options) == b"3\n"
    assert b"scenebox" in subprocess.check_output([programs / "scenebox", "completion", "bash"], **options)
    printed = subprocess.check_output([programs / "python", "-c", CLIENT_SCRIPT, "images", project], **options)
    assert printed == b"(1, 3, 24, 32) [1.0, 2.0, 3.0, 4.0] []\n"


def test_the_wheel_holds_the_packages_with_every_template_and_static_file(repository, wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    packages = {name.split("/")[0] for name in names if ".dist-info" not in name}
    assert packages == {"scenebox", "scenebox_web", "curation", "streaming"}
    assert "streaming/__init__.py" not in names  # It would overwrite mosaicml-streaming's.
    for folder in ("templates", "static"):
        files = [path.relative_to(repository) for path in (repository / folder).rglob("*") if path.is_file()]
        assert files and {f"scenebox_web/{path}" for path in files} <= names


@pytest.mark.long
def test_a_git_install_is_a_client_without_django(client_programs, server, tmp_path):
    check_client(client_programs, server, tmp_path)
    refused = subprocess.run([client_programs / "scenebox", "serve"], capture_output=True, text=True, cwd=tmp_path)
    assert (refused.returncode, "[server] extra" in refused.stderr) == (1, True)


@pytest.mark.long
def test_an_installed_wheel_serves_without_torch(wheel, client_programs, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Otherwise each process would compile Django anew.
    programs = install(tmp_path / "server env", f"{wheel}[server]")
    with Server(tmp_path / "data", command=[programs / "scenebox"], cwd=tmp_path) as server:
        check_client(client_programs, server, tmp_path)
        for path in ("sign-in/", "static/scenebox/core/base.css", "static/admin/css/base.css"):
            assert urllib3.request("GET", f"{server.url}/{path}").status == 200
    assert subprocess.run([programs / "python", "-c", "import torch"], capture_output=True).returncode == 1
