"""Writes what one listing in a source says, and remembers it for the next run."""

import hashlib
import re
from collections import Counter

import numpy as np
from django.db import transaction

from curation.assets.catalogue import extend_classes
from curation.assets.changes import AssetChange
from curation.core.batching import in_batches
from curation.core.sql import fetch_all, id_array
from curation.formats.annotations import clean_name
from curation.formats.readers.base import ParsedFile
from curation.indexing.finder import NameFinder
from curation.indexing.models import Companion
from curation.indexing.results import remember_ids
from curation.indexing.run import IndexRun, Owner
from curation.indexing.statements import (
    ASSETS_PER_WRITE,
    LAST_RANK,
    Said,
    group_by_asset,
    in_known_spelling,
    rank_of,
    respelled,
)
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH

_NAMES_RESULTS = re.compile("pred|result|detection", re.IGNORECASE)
_HINT = "To have both, give this one to import_annotations with another label_source."


def apply_listing(
    run: IndexRun, file: Companion, handicap: int, listing: ParsedFile, finder: NameFinder, notes: list[str]
) -> None:
    listing, found = finder.assets_of(listing, notes)
    if listing.format == "coco":
        remember_ids(run.project, file.uri, listing, found)
    said, unmatched = group_by_asset(listing, found, lone_notes := list[str]())
    notes += [f"None of the {unmatched:,} files that it names is there."] if unmatched > 3 and not said else []
    notes += lone_notes if said else lone_notes[:3]

    label_source = _label_source(run, file, listing)
    has_labels = label_source == GROUND_TRUTH and any(statement.labels for statement in listing.records)
    file.rank = (LAST_RANK if listing.format == "voc" else rank_of(listing.format)) + handicap if has_labels else None
    file.save(update_fields=["rank"])
    before = dict(np.frombuffer(file.said or b"", "<i8").reshape(-1, 2).tolist())
    now: dict[int, int] = {}
    lost_to: Counter[str] = Counter()
    spellings = in_known_spelling(run.project, listing)
    if said and any(one.records[0].labels for one in said):
        extend_classes(run.project, (clean_name(label, "label") for label in listing.classes))
    for batch in in_batches(said, ASSETS_PER_WRITE):
        winners = _winners(run, file, batch)
        lost_to.update(_described(run, winner) for winner in winners.values())
        changes = []
        for one in batch:
            has_lost = one.asset.id in winners
            change = respelled(one.change(listing, None if has_lost else label_source, notes), spellings)
            change.imported, change.imported_from = True, file.pk
            change.defaults = {} if has_lost else change.defaults
            now[one.asset.id] = _hash(change)
            if before.get(one.asset.id) == now[one.asset.id]:
                change.metadata = {}  # Edits made since stay, until the file says something new.
            changes.append(change)
        with transaction.atomic():
            notes += [f"{run.key_of(uri)}: {reason}" for uri, reason in run.write(changes).items()]
            run.lease.checkpoint(None)
    notes += [
        f"{n:,} of its images are labelled by {other} too, which is used. {_HINT}" for other, n in lost_to.items()
    ]
    _let_go(run, file, listing, before.keys() - now.keys(), notes)
    file.said = np.array(list(now.items()), "<i8").tobytes()
    file.save(update_fields=["said"])


def _label_source(run: IndexRun, file: Companion, listing: ParsedFile) -> str:
    """Predictions never become ground truth by lying in a folder."""
    *_, folder, name = file.uri.split("/")
    if listing.format != Companion.RESULTS and not (listing.is_all_scored and _NAMES_RESULTS.search(name)):
        return listing.label_sources[0] if len(listing.label_sources) == 1 else GROUND_TRUTH
    stem = name.rpartition(".")[0]
    if run.project.companions.filter(uri__endswith=f"/{name}").exclude(pk=file.pk).exists():
        stem = f"{folder}/{stem}"
    return "_".join(stem.split())[-200:] if stem.strip() not in ("", GROUND_TRUTH) else "predictions"


def _winners(run: IndexRun, file: Companion, batch: list[Said]) -> dict[int, Owner]:
    """The files that keep an asset against this one."""
    owners = run.owners([one.asset.id for one in batch], GROUND_TRUTH) if file.rank else {}
    return {id_: owner for id_, owner in owners.items() if owner[2] != file.pk and owner[:2] < (file.rank, file.uri)}


def _described(run: IndexRun, owner: Owner) -> str:
    is_of_one_asset = rank_of("voc") <= owner[0] < LAST_RANK
    return f"their own .{owner[1].rpartition('.')[2]} files" if is_of_one_asset else run.key_of(owner[1])


def _hash(change: AssetChange) -> int:
    digest = hashlib.blake2b(jsontext.dumps(change.metadata, sort_keys=True), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def _let_go(run: IndexRun, file: Companion, listing: ParsedFile, asset_ids: set[int], notes: list[str]) -> None:
    """If the file is as it was, its names now mean other assets, and these had its labels by mistake."""
    rows = fetch_all(
        """
        UPDATE assets_labels AS labels SET imported_from = 0 FROM assets_asset AS asset
        WHERE asset.id = ANY(%s::bigint[]) AND labels.asset_id = asset.id AND imported_from = %s
        RETURNING asset.uri, labels.source, asset.metadata ->> 'split'
        """,
        [id_array(asset_ids), file.pk],
    )
    if rows and file.format in ("", Companion.RESULTS):
        notes.append(f"{len(rows):,} assets are no longer in it. They keep the labels that it gave them.")
        return
    splits = {statement.split for statement in listing.records} - {None}
    for batch in in_batches(rows, ASSETS_PER_WRITE):
        run.write(
            [AssetChange(uri, withdraw=[source], remove=["split"] * (split in splits)) for uri, source, split in batch]
        )
