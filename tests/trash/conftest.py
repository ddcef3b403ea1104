"""A project with real files, and a way to call its API and run its jobs in the test's own thread."""

import hashlib
from pathlib import Path

import pytest

from curation.assets.store import open_store
from curation.jobs.runner import run_chunk
from curation.jobs.scheduling import claim_chunk
from tests.support.callers import signed_in, user, with_token
from tests.support.images import write_coco, write_images


class Driver:
    """Acts in a project as a server's administrator."""

    def __init__(self, project):
        self.project = project
        self.folder = Path(project.sources.get().uri)
        account = user(project, is_superuser=True, is_staff=True)
        self.api, self.browser = with_token(account), signed_in(account)

    def request(self, method, path, body=None):
        url = f"/api/v1/projects/{self.project.name}/{path}"
        return getattr(self.api, method)(url, body or {}, content_type="application/json")

    def post(self, path, **body):
        """Call the API and run the jobs. Return the result of the call's job, or else the call's JSON."""
        response = self.request("post", path, body)
        assert response.status_code < 300, response.content
        self.run_jobs()
        if response.status_code != 202:
            return response.json()
        job = self.project.jobs.get(pk=response.json()["id"])
        assert job.state == "succeeded", job.error
        return job.result | {"problems": list(job.problems.values_list("path", "reason"))}

    def run_jobs(self):
        while chunk := claim_chunk():
            run_chunk(chunk)

    def index(self):
        return self.post("index/", source=str(self.folder))

    def assets(self, query=""):
        return {asset["metadata"]["asset"]["name"]: asset for asset in self.post("search/", query=query)["results"]}

    def page(self, path, **query):
        response = self.browser.get(f"/projects/{self.project.name}/{path}", query_params=query)
        assert response.status_code == 200, response.content
        return response.content.decode()

    def pack(self, set_id):
        """Commit and pack a set, and return the version's name."""
        version = self.post(f"sets/{set_id}/versions/")["version"]
        self.post("streamable-sets/", set_id=version)
        return version

    def stored(self, folder=""):
        return {entry.key for entry in open_store().list_if_exists(f"projects/{self.project.pk}/{folder}")}

    def hash_originals(self):
        files = [path for path in self.folder.rglob("*") if path.is_file()]
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


@pytest.fixture
def driver(transactional_db, project):
    """Index four images, of which the first two have a cat, and check afterwards that their files are untouched."""
    driver = Driver(project)
    write_images(driver.folder, 4)
    write_coco(driver.folder / "labels.json", {f"000{n}.jpg": [{"bbox": [1, 2, 3, 4]}] for n in range(2)})
    driver.index()
    driver.ids = [asset["id"] for _, asset in sorted(driver.assets().items())]
    before = driver.hash_originals()
    yield driver
    assert before.items() <= driver.hash_originals().items()
