"""Commits sets in tests that run the chunks of their jobs themselves."""

from django.db.models.functions import Now

from curation.jobs import runner
from curation.jobs.models import Chunk
from curation.jobs.scheduling import claim_chunk
from curation.sets.lookup import find_version
from curation.sets.services import start_commit
from tests.support.images import write_image
from tests.support.queries import add_records


def work(job=None, until=None):
    chunks = Chunk.objects.filter(state="pending", **({"job": job} if job else {})).exclude(step=until)
    Chunk.objects.filter(state="pending").update(due_at="2999-01-01T00:00Z")
    while chunks.update(due_at=Now()):
        runner.run_chunk(claim_chunk())


def committed(project, asset_set, **options):
    job = start_commit(asset_set, None, **options)
    work()
    job.refresh_from_db()
    return find_version(project, job.result["version"])


def add_files(project, folder, numbers, **record):
    for number in numbers:
        write_image(folder / "source" / f"{number}.jpg", number)
    return add_records(project, [(number, record) for number in numbers])
