"""List pages send a fixed number of SQL statements, however many rows they show."""

import pytest
from django.contrib.auth.models import User
from django.db import connection
from django.test.utils import CaptureQueriesContext

from curation.assets.changes import AssetChange
from curation.assets.writes import write_assets
from curation.dashboards.models import Chart
from curation.dashboards.scope import Scope
from curation.dashboards.services import create_dashboard
from curation.jobs.models import Problem
from curation.labeling.schemas import clean_schema
from curation.labeling.services import save_schema
from curation.query.columnar.compaction import refresh_cache
from curation.runs.services import record_version
from curation.sets.services import create_set
from tests.support.queries import add_records

STATEMENTS = {
    "": 24,
    '?q=object(label = "car")&sort=-speed&f=speed': 31,
    "?mode=objects&f=speed": 23,
    "facets/": 32,
    "sets/": 7,
    "sets/set-0/": 31,
    "dashboards/": 7,
    "data/": 11,
    "activity/": 8,
    "jobs/": 7,
    "jobs/{job}/": 10,
    "?duplicates=all": 52,
    "views/": 5,
    "models/": 15,
    "runs/": 9,
    "labeling/": 10,
    "labeling/1/": 14,
}


def add_rows(project, numbers):
    annotations = [{"label": "car", "bbox": [1, 1, 2, 2]}]
    ids = add_records(project, [(n, {"metadata": {"speed": n + 0.5}, "annotations": annotations}) for n in numbers])
    uris = project.assets.order_by("pk").values_list("uri", flat=True)
    write_assets(
        project,
        [
            AssetChange(uri, properties={"duplicate_group": str(n // 2), "phash": "0" * 64})
            for n, uri in enumerate(uris)
        ],
    )
    administrator = User.objects.create(username="administrator", is_superuser=True)
    for number in numbers:
        user = User.objects.create(username=f"user {number}")
        create_set(project, user, f"set {number}", "", live=number % 2 == 1)
        create_dashboard(project, user, "charts", Scope(), [Chart(kind="counts")])
        totals = {"asset_count": 1, "media_bytes": 1}
        snapshot = project.snapshots.create(digest=str(number), **totals)
        snapshot.packs.create(index_size=1, size=1, shard_count=1)
        version = {"label_sources": [], "classes": [], "checked_revision": 0, "created_by": user}
        committed = project.versions.create(
            asset_set=project.sets.get(slug="set-0"), number=number + 1, snapshot=snapshot, **version
        )
        record_version(project.runs.create(name=str(number), created_by=user), administrator, committed)
        params = {"source": project.sources.first().pk, "root": "/data", "prefix": ""}
        project.jobs.create(kind="index", title="Index", params=params, created_by=user)
        Problem.objects.create(job=project.jobs.earliest("pk"), path="a", reason="b")
        counts = dict.fromkeys(("asset_count", "label_count", "prediction_count"), 1)
        project.evaluations.create(name=number, task="detection", metrics_json='{"AP": 1}', created_by=user, **counts)
        project.schedules.create(folder=f"/{number}", minutes=1, next_run_at=user.date_joined, created_by=user)
        account = project.vendor_accounts.create(name=str(number), vendor="cvat")
        schema = save_schema(project, str(number), clean_schema({"box": ["car"]}))
        round_ = project.rounds.create(
            number=number + 1, account=account, schema_content=schema.content, created_by=user
        )
        project.rounds.get(number=1).items.create(asset_id=ids[number], batch=0, resent_in=round_, reviewed_by=user)
    refresh_cache(project.pk)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [2, 15])
def test_the_number_of_statements_is_pinned(project, client, rows):
    add_rows(project, range(rows))
    project.sources.bulk_create(project.sources.model(project=project, uri=f"/more/{n}") for n in range(rows))
    curator = User.objects.create(username="curator")
    project.memberships.create(user=curator)
    client.force_login(curator)
    counted = {}
    for path in STATEMENTS:
        url = "/projects/local/" + path.format(job=project.jobs.earliest("pk").pk)
        client.get(url)  # The first reader loads the cache.
        with CaptureQueriesContext(connection) as statements:
            assert client.get(url).status_code == 200
        counted[path] = len(statements)
    assert counted == STATEMENTS
