"""Subcommands that talk to a running server."""

import os
import sys
import time
from argparse import Namespace
from typing import Any
from urllib.parse import urlsplit

from scenebox.clients import Report, SceneEngineClient
from scenebox.clients.read_options import ReadOptions
from scenebox.clients.sets import DEFAULT_LABEL_SOURCES
from scenebox.constants import DEFAULT_URL
from scenebox.errors import InvalidInput
from scenebox_web.cli.main import EXIT_PROBLEMS
from scenebox_web.data_dir import DataDir, read_text_or_empty

_PROBLEMS_SHOWN = 50
_SKIPPED_ROWS_SHOWN = 10


def index(options: Namespace) -> int:
    report = _create_client(options).index(
        options.source,
        options.set_id,
        options.path_pattern,
        options.include,
        sensors=options.sensors,
        **_get_read_options(options),
    )
    print(f"Indexed {options.source}: {report}.")
    _print_skipped_files(report)
    return _print_problems(report, options)


def import_metadata(options: Namespace) -> int:
    report = _create_client(options).import_metadata(
        options.file, options.key, options.dry_run, **_get_read_options(options)
    )
    print(_escape_control_codes(f"Assets are named by the column {report.key!r}. Fields: {', '.join(report.fields)}."))
    return _print_import_report(report, options)


def import_annotations(options: Namespace) -> int:
    report = _create_client(options).import_annotations(
        options.path, options.format, options.label_source, options.dry_run, **_get_read_options(options)
    )
    return _print_import_report(report, options)


def export(options: Namespace) -> int:
    sources = options.label_source or DEFAULT_LABEL_SOURCES
    sec = _create_client(options)
    sets = _parse_splits(options.set_id) or options.set_id
    report = sec.export_set(
        sets, options.format, options.path, sources, options.media, options.overwrite, options.skip_missing
    )
    versions = report.version or ", ".join(report.splits.values())
    print(f"Exported {versions} to {options.path}: {report.added:,} assets, {report.annotations:,} annotations.")
    return _print_problems(report, options)


def _parse_splits(text: str) -> dict[str, str]:
    """Read `train=a,val=b`. Anything else names one set, even `size=large`."""
    pairs = [pair.partition("=") for pair in text.split(",")]
    if len(pairs) < 2 or not all(set_id for _, _, set_id in pairs):
        return {}
    splits = {name.strip(): set_id.strip() for name, _, set_id in pairs}
    if len(splits) < len(pairs):
        raise InvalidInput("Two splits have the same name.")
    return splits


def stream(options: Namespace) -> int:
    streamable_set = _create_client(options).get_streamable_set(options.set_id, options.query)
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


def _create_client(options: Namespace) -> SceneEngineClient:
    url = options.url or os.environ.get("SCENEBOX_URL") or DEFAULT_URL
    token = options.token or os.environ.get("SCENEBOX_TOKEN")
    # The local administrator's token must never be sent to some other server.
    if not token and urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1"):
        token = read_text_or_empty(DataDir(options.data_dir).admin_token)
    return SceneEngineClient(token, url, options.project)


def _get_read_options(options: Namespace) -> dict[str, Any]:
    given = {name: getattr(options, name) for name in ("encoding", *ReadOptions.__optional_keys__)}
    return given | {name: dict(given[name] or ()) or None for name in ("column_types", "mask_classes")}


def _escape_control_codes(line: str) -> str:
    """Make a line safe for the terminal. Other people choose file names, which may hold control codes."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in line)


def _print_import_report(report: Report, options: Namespace) -> int:
    print(
        f"{'Would import' if options.dry_run else 'Imported'} {', '.join(report.formats)}: {report.updated:,} updated, "
        f"{report.unchanged:,} unchanged, {report.unmatched:,} unmatched, {report.annotations:,} annotations."
    )
    return _print_problems(report, options)


def _print_skipped_files(report: Report) -> None:
    rows = sorted((row for row in report.files if row["outcome"] == "skipped"), key=lambda row: -row["count"])
    for row in rows[:_SKIPPED_ROWS_SHOWN]:
        kind = row["suffix"] or "without a suffix"
        print(_escape_control_codes(f"  Skipped {row['count']:,} {kind} in {row['folder'] or './'}: {row['reason']}"))
    if rest := sum(row["count"] for row in rows[_SKIPPED_ROWS_SHOWN:]):
        print(f"  … and {rest:,} more files, in job {report.job_id}.")


def _print_problems(report: Report, options: Namespace) -> int:
    for problem in report.problems[:_PROBLEMS_SHOWN]:
        print(_escape_control_codes(f"  {problem['path']}: {problem['reason']}"), file=sys.stderr)
    if len(report.problems) > _PROBLEMS_SHOWN:
        print(
            f"  … and {len(report.problems) - _PROBLEMS_SHOWN:,} more, in job {report.job_id}.",
            file=sys.stderr,
        )
    return EXIT_PROBLEMS if report.problems and options.strict else 0
