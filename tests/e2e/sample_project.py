"""A project that holds one of everything that a route can name, made through the API and the pages."""

import re
from urllib.parse import urlsplit

from django.contrib.auth.models import User

from curation.accounts.invitations import invite
from curation.accounts.passwords import issue_reset_link
from curation.accounts.services import create_project, first_administrator
from curation.assets.changes import AssetChange
from curation.assets.writes import write_assets
from curation.enrichment.models import Layout
from curation.enrichment.query_images import store_image
from curation.jobs.runner import run_chunk
from curation.jobs.scheduling import claim_chunk
from tests.support.callers import signed_in, user, with_token
from tests.support.drive_assets import IDENTITY, INTRINSICS
from tests.support.images import write_coco, write_images
from tests.support.media import sweep, write_video
from tests.support.rounds import CAR
from tests.support.vendors.base import KEY

API = "/api/v1/projects/local"
PAGES = "/projects/local"
MODEL = "facebook/dinov2-small"


def fill_project(project, folder, vendor):
    """Fill `project` from its source `folder`, and return the ids of what was made, by descriptive names.

    The sets "all" (versions 1 and 2), "other" and "live" exist, and "gone" is deleted. The embeddings, the label
    schema and the vendor account are each named "known", and there is an unused schema and account named "spare".
    Round 1 has a submitted item, a rejected one, and one that the vendor still has.
    The run "known" streamed all@v2.
    """
    administrator = _Administrator(project)
    ids = _add_assets(administrator, project, folder)
    _add_sets(administrator, ids)
    ids |= _add_run(administrator, project)
    _add_round(administrator, vendor, ids)
    ids |= _add_dashboard(administrator, project)
    ids |= _fill_trash(administrator, project, folder)
    ids["conflict"] = _add_conflict(administrator, project, folder)
    ids |= _add_evaluations(administrator, project, ids)
    ids |= _add_jobs(administrator, folder)
    ids |= _add_links(project)
    # A curator may compute embeddings only with a model that the project already uses.
    project.spaces.create(name="computed", model=MODEL, dimensions=2)
    ids["model"] = MODEL
    ids["change"] = project.changes.earliest("pk").pk
    return ids | {"folder": str(folder), "source": project.sources.get(uri=str(folder)).pk, "vendor_url": vendor.url}


class _Administrator:
    def __init__(self, project):
        account = user(project, is_superuser=True)
        self.api, self.browser = with_token(account), signed_in(account)

    def post(self, path, body=None, run_jobs=True, content_type="application/json"):
        """Call the API, run the jobs that are due, and return the call's JSON."""
        response = self.api.post(f"{API}/{path}", body or {}, content_type=content_type)
        assert response.status_code < 300, response.content
        while run_jobs and (chunk := claim_chunk()):
            run_chunk(chunk)
        return response.json() if response.content else None

    def read_field(self, path, name):
        """Return the value of a form's field on a page."""
        html = self.browser.get(f"{PAGES}/{path}").content.decode()
        return re.search(rf'name="{name}" value="([^"]*)"', html)[1]


def _add_assets(administrator, project, folder):
    write_images(folder, 3)
    write_coco(folder / "labels.json", {"0000.jpg": [{"bbox": [1, 2, 3, 4]}]})
    write_video(folder / "clip.mp4", frames=2)
    sweep().tofile(folder / "sweep.bin")
    administrator.post("index/", {"source": str(folder)})
    assets = {asset["metadata"]["asset"]["name"]: asset for asset in administrator.post("search/")["results"]}
    images = [assets[f"{number:04}.jpg"]["id"] for number in range(3)]
    place = {"sequence": "drive", "step": 0, "calibration": {"ego_from_sensor": IDENTITY, "intrinsics": INTRINSICS}}
    for sensor, name in {"lidar": "sweep.bin", "front": "0000.jpg"}.items():
        write_assets(project, [AssetChange(str(folder / name), properties=place | {"sensor": sensor})])
    administrator.post("enrich/")
    administrator.post("embeddings/", {"name": "known", "ids": images, "vectors": [[1, 2], [2, 1], [0, 1]]})
    administrator.post("embedding-map/")
    return {
        "image": images[0],
        "rejected_image": images[1],
        "video": assets["clip.mp4"]["id"],
        "point_cloud": assets["sweep.bin"]["id"],
        "annotation": assets["0000.jpg"]["annotations"][0]["id"],
        "map_stamp": str(Layout.objects.get().stamp),
        "query_image": store_image(project, (folder / "0000.jpg").read_bytes()).key,
        "view": administrator.post("views/", {"name": "known"})["id"],
    }


def _add_sets(administrator, ids):
    for name in ("all", "other", "gone"):
        administrator.post("sets/", {"name": name, "query": 'asset.type = "image"'})
    administrator.post("sets/", {"name": "live", "query": 'asset.type = "image"', "live": True})
    administrator.post("sets/gone/versions/")
    assert administrator.api.delete(f"{API}/sets/gone/").status_code == 204
    for speed in (1, 2):
        change = {"values": {"speed": speed}}
        administrator.api.patch(f"{API}/assets/{ids['image']}/metadata/", change, content_type="application/json")
        administrator.post("sets/all/versions/")
    administrator.post("streamable-sets/", {"set_id": "all@v2"})


def _add_run(administrator, project):
    snapshot = project.versions.get(asset_set__slug="all", number=2).snapshot.digest
    inputs = [{"project": "local", "version": "all@v2", "snapshot": snapshot, "samples": 3}]
    record = {"run": "known", "inputs": inputs, "stream": {"version": 0}, "samples": 3, "options": {"shuffle": True}}
    run = administrator.post("run-loaders/", record)["id"]
    loader = project.runs.get().loaders.get()
    return {"run": run, "loader": loader.pk, "loader_input": loader.inputs.get().pk, "snapshot": snapshot}


def _add_round(administrator, vendor, ids):
    def fetch(url):
        response = administrator.browser.get(urlsplit(url).path)
        return response.status_code, response.content

    vendor.fetch = fetch
    for name in ("known", "spare"):
        administrator.post("label-schemas/", {"name": name, "classes": {"box": ["car"]}})
        account = {"name": name, "vendor": vendor.vendor, "secret": KEY, "url": vendor.url}
        administrator.post("vendor-accounts/", account)
    administrator.post("rounds/", {"set_id": "all", "account": "known", "schema": "known"})
    for name in ("image", "rejected_image"):
        vendor.submit(ids[name], [CAR])
    administrator.post("rounds/1/poll/")
    administrator.post("rounds/1/review/", {"verdict": "rejected", "ids": [ids["rejected_image"]], "comment": "Loose."})
    ids["review_token"] = administrator.read_field(f"labeling/1/review/{ids['image']}/", "seen")


def _add_links(project):
    """Make the user "colleague" with a reset link, and two invitations. The code is of one to another project."""
    root = first_administrator()
    return {
        "reset_code": issue_reset_link(User.objects.create_user("colleague"), root).split("/")[2],
        "invitation": invite(project, root, "viewer")[0].pk,
        "invitation_code": invite(create_project("inviting"), root, "viewer")[1].split("/")[2],
        "password": "a password of my own",
    }


def _add_dashboard(administrator, project):
    administrator.browser.post(f"{PAGES}/dashboards/save/", {"name": "known"})
    dashboard = project.dashboards.get()
    return {"dashboard": dashboard.pk, "chart": dashboard.charts.first().pk}


def _fill_trash(administrator, project, folder):
    record = {"uri": str(folder / "clip.mp4"), "label_sources": ["junk"]}
    administrator.post("assets/", {"records": [record], "probe": False})
    administrator.post("delete-label-source/", {"name": "junk"})
    administrator.post("label-schemas/", {"name": "junk", "classes": {"box": ["car"]}})
    assert administrator.api.delete(f"{API}/label-schemas/junk/").status_code == 204
    return {
        "deleted_label_source": project.deleted_label_sources.get().pk,
        "deleted_schema": project.deleted_schemas.get().pk,
    }


def _add_conflict(administrator, project, folder):
    (folder / "0000.yaml").write_text("speed: 9")
    administrator.post("index/", {"source": str(folder)})
    return project.conflicts.get().pk


def _add_evaluations(administrator, project, ids):
    """Evaluate "model-1" twice. It finds the one label, and is sure of a cat that the labels lack."""
    cats = [{"label": "cat", "bbox": box, "confidence": 0.99} for box in ([1, 2, 3, 4], [12, 10, 9, 9])]
    administrator.post("predictions/", {"label_source": "model-1", "predictions": {ids["image"]: cats}})
    for name in ("baseline", "known"):
        administrator.post("evaluations/", {"set_id": "all", "predictions": "model-1", "name": name})
    known = project.evaluations.get(name="known").pk
    return {
        "baseline": project.evaluations.get(name="baseline").pk,
        "evaluation": known,
        "evaluate_job": project.jobs.filter(kind="evaluate").latest("pk").pk,
        "label_error": administrator.post(f"evaluations/{known}/label-errors/")["results"][0]["key"],
    }


def _add_jobs(administrator, folder):
    table = administrator.post(
        "uploads/?name=table.csv", b"file,a\n0000.jpg,1\n", content_type="application/octet-stream"
    )
    export = administrator.post("exports/", {"set_id": "all@v2", "format": "coco"})
    preview = administrator.post("import-metadata/", table | {"dry_run": True})
    cancelled = administrator.post("enrich/", {"force": True}, run_jobs=False)
    administrator.post(f"jobs/{cancelled['id']}/cancel/")
    schedule = administrator.post("schedules/", {"folder": str(folder), "minutes": 60})
    queued = administrator.post("extract-frames/", run_jobs=False)
    return {
        "upload": table["upload"],
        "export_job": export["id"],
        "preview_job": preview["id"],
        "cancelled_job": cancelled["id"],
        "queued_job": queued["id"],
        "schedule": schedule["id"],
    }
