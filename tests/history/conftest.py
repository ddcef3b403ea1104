import pytest

from curation.assets.services import describe_assets
from curation.jobs.runner import run_chunk
from curation.jobs.scheduling import claim_chunk
from tests.support.callers import signed_in, user, with_token


class Member:
    """A member of the project "local" who calls its API and its pages, and runs the jobs that they start."""

    def __init__(self, project, role):
        self.project, self.user = project, user(project, role)
        self.api, self.browser = with_token(self.user), signed_in(self.user)

    def run_jobs(self):
        while chunk := claim_chunk():
            run_chunk(chunk)

    def call(self, path, body=None, method="post"):
        response = getattr(self.api, method)(f"/api/v1/projects/local/{path}", body or {}, "application/json")
        assert response.status_code < 300, response.content
        self.run_jobs()
        return response.json()

    def get(self, path):
        return self.browser.get(f"/projects/local/{path}")

    def post(self, path, **fields):
        response = self.browser.post(f"/projects/local/{path}", fields, headers={"HX-Request": "true"})
        self.run_jobs()
        return response

    def write(self, *records):
        """Write each record to the asset with its number as one change, and return the assets' ids."""
        root = self.project.sources.get().uri
        numbered = [{"uri": f"{root}/{number}.jpg", **record} for number, record in enumerate(records)]
        return self.call("assets/", {"records": numbered, "probe": False})["ids"]

    def set_fields(self, asset_id, **values):
        self.call(f"assets/{asset_id}/metadata/", {"values": values}, "patch")
        return self.latest

    def undo(self, change):
        """Undo a change, and return the problems by file name."""
        job = self.project.jobs.get(pk=self.call(f"history/{change.pk}/undo/")["id"])
        assert job.state == "succeeded", job.error
        return {problem.path.rpartition("/")[2]: problem.reason for problem in job.problems.all()}

    @property
    def latest(self):
        return self.project.changes.latest("pk")

    def read(self, ids):
        return describe_assets(list(map(int, ids)))

    def values(self, ids, field):
        return [asset["metadata"].get(field) for asset in self.read(ids)]

    def members(self, slug):
        return sorted(map(str, self.project.sets.get(slug=slug).members.values_list("asset_id", flat=True)), key=int)


@pytest.fixture
def curator(project):
    return Member(project, "curator")


@pytest.fixture
def colleague(project):
    return Member(project, "curator")


@pytest.fixture
def viewer(project):
    return Member(project, "viewer")
