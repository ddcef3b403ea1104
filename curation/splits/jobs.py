"""The jobs that split a set, report the leaks between two sets, and draw a sample."""

import numpy as np

from curation.accounts.models import Project
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.query.field_values import get_field, read_field_values
from curation.query.services import matching_ids
from curation.sets.lookup import find_set_or_version, members_query
from curation.sets.references import Redirect, rewrites_references
from curation.sets.services import finish_with_set
from curation.splits import edits, leaks, sampling, splitting
from curation.splits.groups import build_group_warnings, read_group_values


@job_step("split")
def split_set(lease: Lease) -> None:
    """Compute the split without holding locks, and then store all its parts in one transaction."""
    options = lease.params["options"]
    source = find_set_or_version(lease.project, lease.params["set_id"])
    split = splitting.get_or_create_split(source, options)
    previous = splitting.read_assignments(split)
    computed = splitting.compute_split(lease.project, source, options, previous, lease.report)
    # PostgreSQL reorders the keys of stored JSON, so `parts` holds the order in which the user gave them.
    ratios = {name: options["ratios"][name] for name in lease.params["parts"]}
    result = splitting.summarize_split(computed, ratios)
    with lease.finishing():
        if not splitting.lock_if_unchanged(split, previous):
            lease.start_over()
            return
        edited_ids = edits.find_edited_ids(split, computed.member_ids)
        for part in result["parts"]:
            asset_set = splitting.save_part(split, computed, part["name"], edited_ids, lease.job.created_by)
            part["set"] = asset_set.slug
        lease.conclude(**edits.add_edits_to_result(lease.project, result, edited_ids))


@job_step("find_leaks")
def find_leaks(lease: Lease) -> None:
    project, references = lease.project, lease.params["sets"]
    sets = [find_set_or_version(project, reference) for reference in references]
    queries = [members_query(reference) for reference in references]
    first_ids, second_ids = (matching_ids(project, query) for query in queries)
    ids = np.union1d(first_ids, second_ids)
    lease.report(0, len(ids))

    group_by = lease.params["group_by"]
    group_values = read_group_values(project, ids, group_by, sets, lease.params.get("by_sequence", True))
    lease.report(len(ids) // 2, len(ids))
    warnings = build_group_warnings(project, " or ".join(queries), np.ones(len(ids), bool), group_by, group_values)
    causes = leaks.find_leak_causes(ids, first_ids, second_ids, group_values)
    with lease.finishing():
        report = leaks.save_leak_report(project, causes)
        lease.conclude(**report, sizes=[len(first_ids), len(second_ids)], warnings=warnings)


@job_step("draw_sample")
def draw_sample(lease: Lease) -> None:
    params = lease.params
    count, balance_by = params["count"], params["balance_by"]
    ids = matching_ids(lease.project, params["query"])
    rows = sampling.shuffle_rows(ids, params["seed"])
    lease.report(0, len(ids))
    if balance_by:
        column = read_field_values(get_field(lease.project, balance_by), ids, params["label_source"])
        rows = sampling.pick_balanced_rows(column, rows, count)
    if len(rows) < count:
        condition = f" with a value of {balance_by}" if balance_by else ""
        lease.problem(params["name"], f"The set has only {len(rows):,} assets{condition}, and all were taken.")
    finish_with_set(lease, ids[rows[:count]])


SPLIT = JobKind("split", phases=(split_set,), result_template="splits/results/split.html")
LEAK_REPORT = JobKind("leak_report", phases=(find_leaks,), result_template="splits/results/leak_report.html")
SAMPLE = JobKind("sample", phases=(draw_sample,), result_template="sets/results/new_set.html")


@rewrites_references
def _rewrite_unfinished_jobs(project: Project, redirect: Redirect) -> None:
    """Keep a job that is still to run, or that can be retried, on the sets that it was started with."""
    jobs = project.jobs.filter(kind__in=[SPLIT.name, LEAK_REPORT.name, SAMPLE.name]).exclude(state=Job.State.SUCCEEDED)
    for pk, kind, params in jobs.values_list("pk", "kind", "params"):
        changes: dict[str, object]
        if kind == SPLIT.name:
            changes = {"set_id": redirect.rewrite_reference(params["set_id"])}
        elif kind == LEAK_REPORT.name:
            changes = {"sets": list(map(redirect.rewrite_reference, params["sets"]))}
        else:
            changes = {"query": redirect.rewrite_query(params["query"])}
        if params | changes != params:
            jobs.filter(pk=pk).update(params=params | changes)
