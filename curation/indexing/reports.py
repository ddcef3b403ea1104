"""The last phase of indexing, which reports what only the whole run can tell."""

import itertools
from collections import Counter

from curation.assets.differences import describe_path
from curation.assets.models import Labels
from curation.core.batching import in_batches
from curation.indexing import scan
from curation.indexing.conflicts import get_open_conflicts
from curation.indexing.index_run import IndexRun
from curation.indexing.models import AuxiliaryFile
from curation.jobs.lease import MAX_PROBLEMS_IN_ERROR, Lease, job_step
from scenebox import jsontext

_FILES_PER_QUERY = 50_000


@job_step("finish_report")
def finish_report(lease: Lease) -> None:
    run = IndexRun(lease)
    _report_vanished_files(run)
    _report_conflicts(run)
    skipped = Counter(lease.job.result.get("skipped", {}))
    unused = run.get_auxiliary_files().filter(format=AuxiliaryFile.NOTHING, problems=[])
    for uri in unused.values_list("uri", flat=True).iterator():
        scan.count_skipped(skipped, uri)
    with lease.finishing():
        lease.job.held_files.all().delete()
        lease.conclude(skipped=dict(skipped))


def _report_vanished_files(run: IndexRun) -> None:
    """Name the label files that are gone, unless they were only renamed, so that others now give their labels."""
    for batch in in_batches(itertools.chain.from_iterable(run.lease.outputs(scan.read_files)), _FILES_PER_QUERY):
        keys = dict(batch)
        orphans = Labels.objects.filter(imported_from__in=keys).values_list("imported_from", flat=True).distinct()
        for file_id in orphans:
            run.lease.problem(keys[file_id], "The file has vanished. The labels that came from it are kept.")


def _report_conflicts(run: IndexRun) -> None:
    found = get_open_conflicts(run.project).filter(job_id=run.lease.job.pk)
    count = found.count()
    if not count:
        return
    run.lease.conclude(conflicts=count)
    for uri, text in found.values_list("asset__uri", "difference")[:MAX_PROBLEMS_IN_ERROR]:
        subject = describe_path(jsontext.loads(text))
        reason = f"Conflict: both a person and the source have changed {subject}. The person's value is kept."
        run.lease.problem(run.shorten(uri), reason)
    if count > MAX_PROBLEMS_IN_ERROR:
        run.lease.problem(run.get_key(run.folder), f"There are {count - MAX_PROBLEMS_IN_ERROR:,} more conflicts.")
