"""Starts labeling rounds through the services, and runs their jobs' chunks in the test's own thread."""

from contextlib import suppress

from django.db import connection
from django.db.models.functions import Now
from django.test import Client

from curation.jobs import runner
from curation.jobs.models import Chunk
from curation.jobs.scheduling import claim_chunk
from curation.labeling import services
from curation.labeling.models import VendorAccount
from curation.labeling.schemas import clean_schema
from curation.sets.services import create_set
from tests.support.images import write_image
from tests.support.queries import add_records
from tests.support.rounds import CAR, to_annotation
from tests.support.vendors.base import KEY

CARS = clean_schema({"box": ["car"]}, instructions="Be exact.")


class WorkerKilled(BaseException):
    """Simulates a killed worker. The job runner does not catch it, because it is not an `Exception`."""


class Clock:
    def __init__(self):
        self.now = 0
        self.pauses = []

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.pauses.append(seconds)
        self.now += seconds


def fetch(url):
    try:
        answer = Client().get(url)
        return answer.status_code, answer.content
    finally:
        connection.close()


def add_account(project, vendor, key=KEY):
    account = VendorAccount(project=project, name="vendor", vendor=vendor.vendor, url=vendor.url)
    return services.save_account(account, key, vendor.webhook_secret, "http://testserver")


def start_round(project, vendor, folder, count=3, schema=CARS, prelabel=CAR):
    """Start to send `count` new images, each with the pre-label. Return the round and the assets' ids."""
    records = [(number, {"annotations": [to_annotation(prelabel) | {"source": "model"}]}) for number in range(count)]
    for number in range(count):
        write_image(folder / "source" / f"{number}.jpg", number)
    ids = add_records(project, records)
    create_set(project, None, "all", "")
    vendor.fetch = fetch
    saved = services.save_schema(project, "cars", schema)
    round_ = services.send_set(None, "all", add_account(project, vendor), saved, "model", "ground_truth")
    return round_, list(map(str, ids))


def run_next_chunk():
    """Run a pending chunk without waiting for its back-off, and return whether there was one."""
    if not Chunk.objects.filter(state="pending").update(due_at=Now()):
        return False
    with suppress(WorkerKilled):
        runner.run_chunk(claim_chunk())
    runner.release_all_leases()
    return True


def run_jobs(after_each=lambda: None):
    for _ in range(500):
        if not run_next_chunk():
            return
        after_each()
    raise AssertionError("The jobs do not end.")


def poll(round_):
    """Import the round's results, and return its items' states."""
    services.request_poll(round_, None)
    run_jobs()
    return list_states(round_)


def list_states(round_):
    return list(round_.items.order_by("asset_id").values_list("state", flat=True))
