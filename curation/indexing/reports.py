"""The last phase of indexing, which reports what only the whole run can tell."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from django.db.models import Q

from curation.assets.differences import describe_path
from curation.assets.models import Labels
from curation.core.batching import in_batches
from curation.core.sql import fetch_all
from curation.indexing import outcomes, scan
from curation.indexing.conflicts import get_open_conflicts
from curation.indexing.containers.steps import record_contexts
from curation.indexing.file_counts import MAX_FILES_NAMED_PER_PROBLEM, READ, SKIPPED, FileCounts, Outcome, Row
from curation.indexing.folders import get_folder, get_uri_range
from curation.indexing.index_run import IndexRun
from curation.indexing.models import AuxiliaryFile
from curation.indexing.path_patterns import IncludePatterns
from curation.jobs.lease import MAX_PROBLEMS_IN_ERROR, Lease, job_step
from curation.storage import resolve_dot_parts
from scenebox import jsontext

NO_MEDIA = "No images, videos, point clouds or logs were found in this folder."
_FILES_PER_QUERY = 50_000
_UNUSED_FORMATS = ("", AuxiliaryFile.NOTHING, AuxiliaryFile.BROKEN, AuxiliaryFile.AMBIGUOUS)
_MASK_WORD = "(masks?|labels?|annotations?|gts?|ground_?truths?|seg(mentation)?s?|targets?)"
_MASK_FOLDER = f"/([^/]*[_ -])?masks/|/{_MASK_WORD}/"
_FROM_MASK_FOLDER = f"/([^/]*[_ -])?{_MASK_WORD}/(?!(.*[/_ -])?{_MASK_WORD}/).*"
_MASK_HINT = "Masks are read if they are PNG files in masks/ beside images/, or are named like a_mask.png."
_NEIGHBOUR = Outcome(READ, "Another file needs it, as masks need a label map.")
_OUTCOMES = {
    AuxiliaryFile.LINK: outcomes.FOLLOWED_LINK,
    AuxiliaryFile.CONTAINER: Outcome(READ, "It holds assets, which are read where they lie."),
    AuxiliaryFile.UNPACKED: outcomes.UNPACKED,
    AuxiliaryFile.CONFIG: Outcome(READ, "It names classes."),
}


@job_step("finish_report")
def finish_report(lease: Lease) -> None:
    run = IndexRun(lease)
    record_contexts(run)
    _report_vanished_files(run)
    _report_conflicts(run)
    _report_unread_masks(run)
    neighbours = _find_used_neighbours(run)
    for folder in run.folders:
        lease.add_problems(_collect_problems(run, folder, neighbours))
    files = _count_files(run, neighbours)
    _report_no_media(run, files)
    skipped: Counter[str] = Counter()
    for row in files:
        if (row["outcome"], row["reason"]) in outcomes.UNREAD:
            skipped[row["suffix"]] += row["count"]
    with lease.finishing():
        lease.job.held_files.all().delete()
        lease.conclude(files=files, skipped=dict(skipped))


def _get_scan_outputs(run: IndexRun, name: str) -> Iterator[Any]:
    for output in run.lease.outputs(scan.read_files):
        # A job that began before an upgrade may have lists of vanished files as its outputs.
        yield from (output if isinstance(output, dict) else {"vanished": output}).get(name, [])


def _find_used_neighbours(run: IndexRun) -> set[str]:
    """Return the URIs of the files that were read for another one, as a label map is for its masks."""
    rows = run.get_auxiliary_files().filter(neighbours__isnull=False).values_list("uri", "neighbours__used")
    return {resolve_dot_parts(get_folder(uri) + path) for uri, used in rows.iterator() for path in used}


def _count_files(run: IndexRun, neighbours: set[str]) -> list[Row]:
    """Return the account of all listed files. The scan has counted those that have no row."""
    counts = FileCounts()
    counts.add_rows(_get_scan_outputs(run, "files"))
    files = run.get_auxiliary_files().annotate(
        has_problems=~Q(problems=[]),
        names_nothing=Q(asset_id=None, packed_asset_ids=b"", packed_asset_ids__isnull=False),
    )
    for uri, format, has_problems, names_nothing in files.values_list(
        "uri", "format", "has_problems", "names_nothing"
    ).iterator():
        if uri in neighbours and format in ("", AuxiliaryFile.NOTHING):
            outcome = _NEIGHBOUR
        elif format in _UNUSED_FORMATS or (names_nothing and format not in _OUTCOMES):
            outcome = outcomes.FAULTY if has_problems else outcomes.NOTHING
        else:
            outcome = _OUTCOMES.get(format) or Outcome(READ, f"Its format is {format}.")
        counts.add_file(run.get_key(uri), outcome)
    return counts.get_rows()


def _collect_problems(run: IndexRun, folder: str, neighbours: set[str]) -> Iterator[tuple[str, str]]:
    """Yield the path and reason of each problem, also for unchanged files, so that a report covers the whole folder.

    A problem that many files of one folder share is reported once, unless they are broken media. It is no problem
    that a neighbour says nothing by itself.
    """
    for parent, reason, count, uris in fetch_all(
        """
        SELECT substring(uri FROM '^.*/'), reason, count(*),
            CASE WHEN count(*) <= %s OR bool_or(format = %s) THEN array_agg(uri) ELSE ARRAY[min(uri)] END
        FROM indexing_companion AS file,
            jsonb_array_elements_text(problems) WITH ORDINALITY AS problem (reason, number)
        WHERE project_id = %s AND uri >= %s AND uri < %s AND problems <> '[]' AND NOT EXISTS (
            SELECT FROM unnest(%s::text[]) AS used (uri) WHERE used.uri = file.uri AND file.format = %s
        )
        GROUP BY 1, 2 ORDER BY 1, min(number)
        """,
        [
            MAX_FILES_NAMED_PER_PROBLEM,
            AuxiliaryFile.BROKEN,
            run.project.pk,
            *get_uri_range(folder),
            list(neighbours),
            AuxiliaryFile.NOTHING,
        ],
    ):
        if len(uris) == count:
            yield from ((run.get_key(uri), reason) for uri in uris)
        else:
            yield run.get_key(parent), f"{count:,} files, such as {uris[0].rpartition('/')[2]}: {reason}"


def _report_no_media(run: IndexRun, files: list[Row]) -> None:
    """Say so if the folder gave nothing, unless its files' own problems or their deleted assets explain that."""
    explained = (outcomes.FAULTY, outcomes.DELETED, outcomes.UNREADABLE)
    if all(row["outcome"] == SKIPPED and (SKIPPED, row["reason"]) not in explained for row in files):
        run.lease.problem(run.get_key(run.folder) or "./", NO_MEDIA)


def _report_vanished_files(run: IndexRun) -> None:
    """Name the label files that are gone, unless they were only renamed, so that others now give their labels."""
    for batch in in_batches(_get_scan_outputs(run, "vanished"), _FILES_PER_QUERY):
        keys = dict(batch)
        orphans = Labels.objects.filter(imported_from__in=keys).values_list("imported_from", flat=True).distinct()
        for file_id in orphans:
            run.lease.problem(keys[file_id], "The file has vanished. The labels that came from it are kept.")


def _report_unread_masks(run: IndexRun) -> None:
    """Name the folders whose pictures have become assets, though they seem to be other images' masks.

    Such a picture has a namesake of its size: near a folder such as `masks`, or as a JPEG beside it.
    """
    include = IncludePatterns(run.lease.params.get("include", []))
    in_folder = [run.project.pk, *get_uri_range(run.folder)]
    for folder, count, uri in fetch_all(
        """
        SELECT substring(uri FROM '^.*/'), count(*), min(uri) FROM assets_asset AS mask
        WHERE project_id = %s AND uri >= %s AND uri < %s AND deleted_at IS NULL AND substr(uri, %s) ~* %s
            AND NOT EXISTS (SELECT FROM indexing_companion WHERE project_id = mask.project_id AND uri = mask.uri)
            AND EXISTS (
                SELECT FROM assets_asset WHERE project_id = mask.project_id AND name_key = mask.name_key
                AND substr(uri, %s) !~* %s AND starts_with(uri, regexp_replace(mask.uri, %s, '/', 'i'))
                AND (uri ~* '/images/' OR mask.metadata #>> '{asset,mode}' IN ('1', 'P', 'L', 'I;16'))
                AND metadata #> '{asset,width}' = mask.metadata #> '{asset,width}'
                AND metadata #> '{asset,height}' = mask.metadata #> '{asset,height}'
            )
        GROUP BY 1
        UNION ALL
        SELECT substring(mask.uri FROM '^.*/'), count(*), min(mask.uri) FROM assets_asset AS mask
        JOIN assets_asset AS photo ON photo.project_id = mask.project_id AND photo.uri = left(mask.uri, -3) || 'jpg'
        WHERE mask.project_id = %s AND mask.uri >= %s AND mask.uri < %s AND mask.uri LIKE '%%.png'
            AND mask.deleted_at IS NULL AND mask.metadata #>> '{asset,mode}' IN ('1', 'P', 'L')
            AND photo.metadata #>> '{asset,mode}' = 'RGB'
            AND photo.metadata #> '{asset,width}' = mask.metadata #> '{asset,width}'
        GROUP BY 1
        """,
        [*in_folder, *[len(run.folder), _MASK_FOLDER] * 2, _FROM_MASK_FOLDER, *in_folder],
    ):
        if not include.matches(run.get_key(uri)):
            reason = f"{count:,} of its pictures may be masks of other images, and are indexed as photos. {_MASK_HINT}"
            run.lease.problem(run.get_key(folder) or run.get_key(uri), reason)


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
