"""Subcommands that give a running server work to do."""

import dataclasses
import sys
import time
from argparse import Namespace
from typing import Any

from scenebox.clients import Report
from scenebox.clients.read_options import ReadOptions
from scenebox.clients.sets import DEFAULT_LABEL_SOURCES
from scenebox.errors import InvalidInput
from scenebox_web.cli.connection import create_client
from scenebox_web.cli.main import EXIT_PROBLEMS
from scenebox_web.cli.output import format_count, format_metric, print_json, print_table, say

_PROBLEMS_SHOWN = 50
_SKIPPED_ROWS_SHOWN = 10
_CLASS_METRICS_SHOWN = 3
_CLASS_COUNTS = ("labels", "tp", "fp", "fn")


def index(options: Namespace) -> int:
    report = create_client(options).index(
        options.source,
        options.set_id,
        options.path_pattern,
        options.include,
        sensors=options.sensors,
        **_get_read_options(options),
    )
    return _print_report(report, options, f"Indexed {options.source}: {report}.", *_describe_skipped_files(report))


def import_metadata(options: Namespace) -> int:
    report = create_client(options).import_metadata(
        options.file, options.key, options.dry_run, **_get_read_options(options)
    )
    columns = f"Assets are named by the column {report.key!r}. Fields: {', '.join(report.fields)}."
    return _print_report(report, options, columns, _describe_import(report, options))


def import_annotations(options: Namespace) -> int:
    report = create_client(options).import_annotations(
        options.path, options.format, options.label_source, options.dry_run, **_get_read_options(options)
    )
    return _print_report(report, options, _describe_import(report, options))


def export(options: Namespace) -> int:
    sources = options.label_source or DEFAULT_LABEL_SOURCES
    sec = create_client(options)
    sets = _parse_splits(options.set_id) or options.set_id
    report = sec.export_set(
        sets, options.format, options.path, sources, options.media, options.overwrite, options.skip_missing
    )
    versions = report.version or ", ".join(report.splits.values())
    summary = f"Exported {versions} to {options.path}: {report.added:,} assets, {report.annotations:,} annotations."
    return _print_report(report, options, summary)


def _parse_splits(text: str) -> dict[str, str]:
    """Read `train=a,val=b`. Anything else names one set, even `size=large`."""
    pairs = [pair.partition("=") for pair in text.split(",")]
    if len(pairs) < 2 or not all(set_id for _, _, set_id in pairs):
        return {}
    splits = {name.strip(): set_id.strip() for name, _, set_id in pairs}
    if len(splits) < len(pairs):
        raise InvalidInput("Two splits have the same name.")
    return splits


def evaluate(options: Namespace) -> int:
    class_map = {predicted: label or None for predicted, label in options.class_map or ()}
    evaluation = create_client(options).evaluate(
        options.set_id,
        options.predictions,
        options.ground_truth,
        options.task,
        options.name,
        class_map or None,
        options.sigmas,
        options.ignore_unlabelled,
    )
    per_class: dict[str, Any] = evaluation.per_class
    if options.json:
        attributes = {name: value for name, value in vars(evaluation).items() if not name.startswith("_")}
        print_json(attributes | {"per_class": per_class})
    else:
        say(f"Saved the evaluation {evaluation.name!r} of {evaluation.assets:,} assets.")
        print()
        print_table(["METRIC", "VALUE"], ([name, format_metric(value)] for name, value in evaluation.metrics.items()))
        print()
        _print_classes(per_class)
    return EXIT_PROBLEMS if evaluation.warnings and options.strict else 0


def _print_classes(per_class: dict[str, Any]) -> None:
    metrics = [name for name in next(iter(per_class.values()), ()) if name not in _CLASS_COUNTS][:_CLASS_METRICS_SHOWN]
    rows = (
        [label, *(format_metric(row[name]) for name in metrics), *(format_count(row[name]) for name in _CLASS_COUNTS)]
        for label, row in per_class.items()
    )
    print_table(["CLASS", *metrics, *map(str.upper, _CLASS_COUNTS)], rows)


def stream(options: Namespace) -> int:
    streamable_set = create_client(options).get_streamable_set(options.set_id, options.query)
    loader = streamable_set.pytorch_dataloader(batch_size=32, shuffle=True)
    started = time.perf_counter()
    images = annotations = 0
    kind = "images"
    for images_batch, metadata_batch, annotations_batch in loader:
        if any(entry["asset"]["type"] != "image" for entry in metadata_batch):
            kind = "assets"
        images += len(images_batch)
        annotations += sum(map(len, annotations_batch))
    seconds = time.perf_counter() - started
    print(f"Streamed {images:,} {kind} and {annotations:,} annotations through PyTorch in {seconds:.2f} s.")
    return 0


def _get_read_options(options: Namespace) -> dict[str, Any]:
    given = {name: getattr(options, name) for name in ("encoding", *ReadOptions.__optional_keys__)}
    return given | {name: dict(given[name] or ()) or None for name in ("column_types", "mask_classes")}


def _describe_import(report: Report, options: Namespace) -> str:
    return (
        f"{'Would import' if options.dry_run else 'Imported'} {', '.join(report.formats)}: {report.updated:,} updated, "
        f"{report.unchanged:,} unchanged, {report.unmatched:,} unmatched, {report.annotations:,} annotations."
    )


def _describe_skipped_files(report: Report) -> list[str]:
    rows = sorted((row for row in report.files if row["outcome"] == "skipped"), key=lambda row: -row["count"])
    lines = [
        f"  Skipped {row['count']:,} {row['suffix'] or 'without a suffix'} in {row['folder'] or './'}: {row['reason']}"
        for row in rows[:_SKIPPED_ROWS_SHOWN]
    ]
    if rest := sum(row["count"] for row in rows[_SKIPPED_ROWS_SHOWN:]):
        lines.append(f"  … and {rest:,} more files, in job {report.job_id}.")
    return lines


def _print_report(report: Report, options: Namespace, *summary: str) -> int:
    """Print the summary and the first problems, or the whole report as JSON, and return the exit code."""
    if options.json:
        print_json(dataclasses.asdict(report))
    else:
        for line in summary:
            say(line)
        for problem in report.problems[:_PROBLEMS_SHOWN]:
            say(f"  {problem['path']}: {problem['reason']}", sys.stderr)
        if len(report.problems) > _PROBLEMS_SHOWN:
            say(f"  … and {len(report.problems) - _PROBLEMS_SHOWN:,} more, in job {report.job_id}.", sys.stderr)
    return EXIT_PROBLEMS if report.problems and options.strict else 0
