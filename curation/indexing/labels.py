"""The second phase of indexing: import the label files that were found beside the images."""

from collections.abc import Iterator

from curation import storage
from curation.assets.changes import AssetChange
from curation.assets.ledger import extend_classes
from curation.assets.probing import FILE_ERRORS
from curation.assets.sources import open_source
from curation.assets.writes import write_assets
from curation.formats import coco
from curation.indexing.matching import AssetNames, Candidate
from curation.indexing.scan import read_files
from curation.jobs.lease import Lease, in_batches
from scenebox.constants import GROUND_TRUTH

_IMAGES_PER_CHUNK = 500


def read_label_files(lease: Lease) -> None:
    """One file after another, so that it is always the same file that wins an image which two of them label."""
    keys = [key for found in lease.outputs(read_files) for key in found]
    if not keys:
        return
    place = open_source(lease.params["root"])
    names = AssetNames(_candidates(lease, place))
    labelled_by: dict[str, str] = {}
    changes = (
        change
        for key in sorted(keys, key=lambda key: _precedence(key, names))
        for change in _changes_from(lease, place, key, names, labelled_by)
    )
    for number, batch in enumerate(in_batches(changes, _IMAGES_PER_CHUNK), 1):
        if number <= (lease.payload or 0):
            lease.forget_held_back()  # An earlier attempt has committed this batch and its problems.
            continue
        lease.spawn(write_labels, [list(map(vars, batch))])
        lease.progress(total=len(batch))
        lease.checkpoint(number)


def write_labels(lease: Lease) -> None:
    changes = [AssetChange(**change) for change in lease.payload]
    with lease.finishing():
        written = write_assets(lease.project, changes, lease.job.pk)
        relabelled = written.updated_first_time
        lease.count(annotations=written.annotations, updated=relabelled, unchanged=-relabelled)
        lease.progress(done=len(changes))


def _precedence(key: str, names: AssetNames) -> tuple[bool, bool, str]:
    """A file for a split whose folder is absent must not take the images of a split that is there."""
    return "instances" not in key.rpartition("/")[2].lower(), not names.has_folder_named_like(key), key


def _candidates(lease: Lease, place: storage.Storage) -> Iterator[Candidate]:
    assets = lease.project.assets.filter(uri__startswith=place.uri(lease.params["prefix"]))
    rows = assets.values_list("uri", "metadata__asset__width", "metadata__asset__height", "metadata__asset__missing")
    for uri, width, height, missing in rows.iterator(10_000):
        if not missing:
            yield Candidate(storage.relative_to(place.root, uri), uri, (width, height) if width else None)


def _changes_from(
    lease: Lease, place: storage.Storage, key: str, names: AssetNames, labelled_by: dict[str, str]
) -> Iterator[AssetChange]:
    try:
        data, _ = place.read(key, coco.MAX_FILE_BYTES)
        file = coco.read_coco(data) if coco.may_be_coco(data) else None
    except FILE_ERRORS as error:
        lease.problem(key, str(error))
        return
    del data
    if file is None:
        return
    notes = file.notes
    images: dict[Candidate, coco.CocoImage] = {}
    lost_to: dict[str, int] = {}
    for image, found in zip(file.images, names.match(key, [i.file_name for i in file.images]), strict=True):
        if isinstance(found, str):
            notes.append(f"{image.file_name}: {found}")
        elif (winner := labelled_by.setdefault(found.uri, key)) != key:
            lost_to[winner] = lost_to.get(winner, 0) + 1
        elif found in images:
            notes.append(f"{image.file_name} is listed twice; it gets the annotations of both records.")
            images[found].records += image.records
        else:
            images[found] = image
    notes += [
        f"{count:,} of its images are labelled by {other} too, which is used." for other, count in lost_to.items()
    ]
    if images:
        extend_classes(lease.project, file.classes)
    for found, image in images.items():
        lease.check()
        if image.size and found.size and image.size != found.size:
            notes.append(
                "{} is declared as {}x{}, but upright it is {}x{}. Its coordinates are kept as written.".format(
                    image.file_name, *image.size, *found.size
                )
            )
        annotations = file.annotations(image, notes)
        _report(lease, key, notes)
        yield AssetChange(found.uri, labels={GROUND_TRUTH: annotations}, imported=True)
    _report(lease, key, notes)


def _report(lease: Lease, key: str, notes: list[str]) -> None:
    for note in notes:
        lease.problem(key, note)
    notes.clear()
