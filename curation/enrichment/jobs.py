"""The jobs that measure images and group duplicates, that compute embeddings, and that work with both."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from curation.assets.changes import AssetChange
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.formatting import format_count
from curation.enrichment import duplicates, measures, objects
from curation.enrichment.deduplicate import deduplicate
from curation.enrichment.diversity import pick_farthest_first
from curation.enrichment.enrichers import load_enricher, run_enricher
from curation.enrichment.extra import get_encoder
from curation.enrichment.images import Properties, find_image_ids, read_images
from curation.enrichment.matrix import find_matching_rows
from curation.enrichment.models import Layout, Space
from curation.enrichment.projection import compute_points
from curation.enrichment.query_images import ENCODER_MAX_SIDE, find_image, open_pixels
from curation.enrichment.spaces import fetch_embedded_ids, normalize_vectors, write_vectors
from curation.jobs.lease import Lease, job_step
from curation.jobs.registry import JobKind
from curation.query.language.filters import all_of
from curation.query.services import count_assets
from curation.sets.services import finish_with_set
from scenebox.errors import InvalidInput, NotFound
from scenebox.geometry import Annotation

_IMAGES_PER_ENRICH_CHUNK = 100
_CHANGES_PER_GROUP_CHUNK = 2_000
_IMAGES_PER_EMBED_CHUNK = 32
_OBJECTS_PER_EMBED_CHUNK = 64
_ENCODER_BATCH_SIZE = 8
_HASH_FIELD = "phash"
"""All built-in measures are written together, so this one stands for them all."""


@job_step("plan_enriching")
def plan_enriching(lease: Lease) -> None:
    """Spawn chunks for the images that lack a field. The write path removes the fields when a file is replaced."""
    query, enricher_names = lease.params["query"], lease.params["enrichers"]
    for name in enricher_names:
        load_enricher(name)  # A missing or broken enricher should fail the job before any chunk starts.
    image_ids = find_image_ids(lease.project, query)
    if lease.params["force"]:
        pending_ids = image_ids
    else:
        lacks_a_field = " or ".join(f"not exists(asset.{name})" for name in (_HASH_FIELD, *enricher_names))
        pending_ids = find_image_ids(lease.project, query, f"({lacks_a_field})")
    lease.spawn(enrich_images, in_batches(pending_ids.tolist(), _IMAGES_PER_ENRICH_CHUNK))
    lease.progress(total=len(pending_ids))
    lease.count(updated=0, unchanged=len(image_ids) - len(pending_ids))


@job_step("enrich_images")
def enrich_images(lease: Lease) -> None:
    enrichers = {name: load_enricher(name) for name in lease.params["enrichers"]}

    def list_pending_fields(properties: Properties) -> list[str]:
        return [name for name in (_HASH_FIELD, *enrichers) if lease.params["force"] or name not in properties]

    # Teams' enrichers are promised the image at its full size.
    max_side = None if enrichers else measures.MAX_SIDE
    images = read_images(lease, lease.payload, max_side, lambda properties: bool(list_pending_fields(properties)))
    changes = []
    for properties, image in images:
        computed: dict[str, Any] = {}
        for name in list_pending_fields(properties):
            if name == _HASH_FIELD:
                computed |= measures.measure_image(image)
            else:
                result = run_enricher(name, enrichers[name], image)
                computed |= result.properties
                lease.add_problems([(properties["uri"], problem) for problem in result.problems])
        if computed:
            changes.append(AssetChange(properties["uri"], properties=computed, expected_digest=properties["sha256"]))
    with lease.finishing():
        write_assets(lease.project, changes)
        lease.count(updated=len(changes))
        lease.progress(done=len(lease.payload))


@job_step("group_duplicates")
def group_duplicates(lease: Lease) -> None:
    keep_stored_groups = not lease.params["force"]
    grouping = duplicates.find_duplicates(lease.project, keep_stored_groups, after_pass=lease.check)
    lease.spawn(write_groups, in_batches(grouping.changes, _CHANGES_PER_GROUP_CHUNK))
    lease.progress(total=grouping.change_count)
    lease.conclude(duplicate_groups=grouping.group_count, duplicates=grouping.duplicate_count)


@job_step("write_groups")
def write_groups(lease: Lease) -> None:
    changes = duplicates.build_asset_changes(lease.project, lease.payload)
    with lease.finishing():
        write_assets(lease.project, changes)
        lease.progress(done=len(changes))


@job_step("regroup_after_others")
def regroup_after_other_jobs(lease: Lease) -> None:
    """Group again if another job ran meanwhile, since that one may have written groups from fewer hashes."""
    if duplicates.has_overlapping_job(lease.project, lease.job):
        group_duplicates(lease)


@job_step("keep_best")
def keep_best(lease: Lease) -> None:
    finish_with_set(lease, deduplicate(lease.project, lease.params["query"], set(lease.params["keep"])))


@job_step("plan_embedding")
def plan_embedding(lease: Lease) -> None:
    """Spawn chunks for the matching images or objects that have no vector."""
    space = _get_space(lease)
    if not space.revision:
        # The revision is pinned, so that a later version of the model never adds to these vectors.
        encoder = get_encoder(space)
        unpinned = Space.objects.filter(pk=space.pk, revision="")
        unpinned.update(revision=encoder.revision, takes_text=encoder.takes_text)
    if space.unit == "object":
        _plan_object_embedding(lease, space)
        return
    image_ids = find_image_ids(lease.project, lease.params["query"])
    pending_ids = np.setdiff1d(image_ids, fetch_embedded_ids(space))
    lease.spawn(embed_images, in_batches(pending_ids.tolist(), _IMAGES_PER_EMBED_CHUNK))
    lease.progress(total=len(pending_ids))
    lease.count(added=0, unchanged=len(image_ids) - len(pending_ids))


@job_step("embed_images")
def embed_images(lease: Lease) -> None:
    space = _get_space(lease)
    encoder = get_encoder(space)
    vectors: dict[int, np.ndarray] = {}
    digests: dict[int, str] = {}
    for batch in in_batches(read_images(lease, lease.payload, ENCODER_MAX_SIDE), _ENCODER_BATCH_SIZE):
        encoded = encoder.encode_images([image for _, image in batch])
        for (properties, _), vector in zip(batch, encoded, strict=True):
            asset_id = int(properties["id"])
            vectors[asset_id] = vector
            digests[asset_id] = properties["sha256"]
    with lease.finishing():
        # A file may have been replaced and indexed meanwhile, so the digests are read again under a lock.
        current_digests = objects.lock_digests(lease.project, lease.payload)
        ids = [id_ for id_, digest in current_digests.items() if id_ in digests and digests[id_] == digest]
        if ids:
            lease.count(added=write_vectors(space, ids, np.stack([vectors[id_] for id_ in ids])))
        lease.progress(done=len(lease.payload))


def _plan_object_embedding(lease: Lease, space: Space) -> None:
    objects.delete_unused_vectors(space)
    matches = objects.find_objects_on_images(lease.project, lease.params["query"])
    if others := count_assets(lease.project, all_of(lease.params["query"], 'asset.type != "image"'), "object"):
        lease.problem(format_count(others, "object"), "Only objects on images get a vector.")
    pending = matches.without(fetch_embedded_ids(space))
    lease.spawn(embed_objects, pending.in_batches(_OBJECTS_PER_EMBED_CHUNK))
    lease.progress(total=pending.size)
    lease.count(added=0, unchanged=matches.size - pending.size)


@job_step("embed_objects")
def embed_objects(lease: Lease) -> None:
    space, keys = _get_space(lease), lease.payload["keys"]
    encoder = get_encoder(space)
    seen = objects.read_objects(lease.project, lease.payload["assets"], keys)
    vectors: dict[int, np.ndarray] = {}
    digests: dict[int, str] = {}
    for batch in in_batches(_cut_out_objects(lease, seen, digests), _ENCODER_BATCH_SIZE):
        lease.check()
        batch_keys, crops = zip(*batch, strict=True)
        vectors.update(zip(batch_keys, encoder.encode_images(list(crops)), strict=True))
    with lease.finishing():
        # An object may have been moved meanwhile, or its file replaced, so both are read again under a lock.
        current_digests = objects.lock_digests(lease.project, list(digests))
        unchanged_ids = [id_ for id_, digest in current_digests.items() if digests[id_] == digest]
        current = {
            key: found
            for key, found in objects.read_objects(lease.project, unchanged_ids, vectors).items()
            if found.annotation.get("bbox") == seen[key].annotation["bbox"]
        }
        if current:
            lease.count(added=objects.write_object_vectors(space, {key: vectors[key] for key in current}, current))
        lease.progress(done=len(keys))


def _cut_out_objects(
    lease: Lease, wanted: objects.Objects, digests: dict[int, str]
) -> Iterator[tuple[int, Image.Image]]:
    """Yield each object's key and picture, and enter the digest of each image that is read into `digests`."""
    boxes: dict[int, dict[int, Annotation]] = defaultdict(dict)
    for key, (asset_id, annotation) in wanted.items():
        if "bbox" in annotation:
            boxes[asset_id][key] = annotation
        else:
            lease.count(without_box=1)
    for properties, image in read_images(lease, list(boxes), max_side=None):
        digests[int(properties["id"])] = properties["sha256"]
        for key, annotation in boxes[int(properties["id"])].items():
            if crop := objects.cut_out(image, annotation["bbox"]):
                yield key, crop
            else:
                lease.problem(
                    properties["uri"], f"A “{annotation['label']}” lies outside the image, and gets no vector."
                )


@job_step("report_boxless_objects")
def report_boxless_objects(lease: Lease) -> None:
    if count := lease.job.result.get("without_box"):
        lease.problem(format_count(count, "object"), "An annotation without a box, such as a class, gets no vector.")


@job_step("embed_text")
def embed_text(lease: Lease) -> None:
    space, text = _get_space(lease), lease.params["text"]
    [vector] = normalize_vectors(get_encoder(space).encode_text(text), space.dimensions, ["the text"])
    space.phrases.get_or_create(text=text, defaults={"numbers": vector.tobytes()})


@job_step("embed_query_image")
def embed_query_image(lease: Lease) -> None:
    space, image = _get_space(lease), find_image(lease.project, lease.params["image"])
    encoded = get_encoder(space).encode_images([open_pixels(image)])
    [vector] = normalize_vectors(encoded, space.dimensions, ["the image"])
    image.vectors.get_or_create(space=space, defaults={"numbers": vector.tobytes()})


@job_step("lay_out")
def project_embeddings(lease: Lease) -> None:
    space = _get_space(lease)
    points = compute_points(space, lease.report)
    with lease.finishing():
        Layout.objects.update_or_create(space=space, defaults={"stamp": space.stamp, "points": points.tobytes()})


@job_step("pick_diverse")
def pick_diverse(lease: Lease) -> None:
    space = _get_space(lease)
    matrix, rows, without_vector = find_matching_rows(space, lease.params["query"])
    if not len(rows):
        raise InvalidInput(f"No asset that matches has a vector in “{space}”.")
    if without_vector:
        lease.problem(space.name, f"{without_vector:,} of the matching assets have no vector, and were passed over.")
    count = min(lease.params["count"], len(rows))
    lease.report(0, count)
    picked_rows: list[int] = []
    for batch in pick_farthest_first(matrix.vectors, rows, count):
        picked_rows += batch
        lease.report(len(picked_rows), count)
    finish_with_set(lease, matrix.ids[picked_rows])


def _get_space(lease: Lease) -> Space:
    space = lease.project.spaces.filter(pk=lease.params["space"]).first()
    if space is None:
        raise NotFound("The embeddings have been deleted.")
    return space


ENRICH = JobKind(
    "enrich",
    phases=(plan_enriching, group_duplicates, regroup_after_other_jobs),
    spawned=(enrich_images, write_groups),
    result_template="enrichment/results/enrich.html",
)
KEEP_BEST = JobKind("keep_best", phases=(keep_best,), result_template="sets/results/new_set.html")
EMBED = JobKind(
    "embed",
    phases=(plan_embedding, report_boxless_objects),
    spawned=(embed_images, embed_objects),
    result_template="enrichment/results/embed.html",
)
EMBED_TEXT = JobKind("embed_text", phases=(embed_text,), is_audited=False)
EMBED_QUERY_IMAGE = JobKind("embed_query_image", phases=(embed_query_image,), is_audited=False)
MAP_EMBEDDINGS = JobKind("map_embeddings", phases=(project_embeddings,), is_audited=False)
PICK_DIVERSE = JobKind("pick_diverse", phases=(pick_diverse,), result_template="sets/results/new_set.html")
