"""Starts the app's jobs, and adds and deletes embeddings. Bad input is refused here, before any job exists."""

import hashlib
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from django.contrib.auth.models import User
from django.db import transaction

from curation.accounts import audit
from curation.accounts.access import Access, Caller
from curation.accounts.models import Project
from curation.assets.revisions import current_revision
from curation.assets.services import check_asset_ids
from curation.core.formatting import format_count
from curation.enrichment.diversity import MAX_PICKS
from curation.enrichment.enrichers import validate_enricher_name
from curation.enrichment.jobs import (
    EMBED,
    EMBED_QUERY_IMAGE,
    EMBED_TEXT,
    ENRICH,
    KEEP_BEST,
    MAP_EMBEDDINGS,
    PICK_DIVERSE,
)
from curation.enrichment.models import QueryImage, Space
from curation.enrichment.similarity import normalize_search_text
from curation.enrichment.spaces import find_space, get_or_create_space, write_vectors
from curation.formats.values import storable_text
from curation.jobs.models import Job
from curation.jobs.services import start_job, start_shared_job
from curation.query.keys import Members, parse_object_id
from curation.query.language.filters import get_evaluation_name
from curation.query.services import count_assets, find_listed_objects
from curation.sets.services import start_set_job
from scenebox.errors import InvalidInput

_HUB_MODEL_NAME = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_MAX_MODEL_PATH_CHARACTERS = 1_000


def start_enriching(
    project: Project, user: User | None, query: str = "", enrichers: Sequence[str] = (), force: bool = False
) -> Job:
    """Start a job that measures the matching images, runs teams' enrichers on them, and groups duplicates."""
    count_assets(project, query)  # This refuses a faulty query.
    for name in enrichers:
        validate_enricher_name(name)
    params = {"query": query, "enrichers": sorted(set(enrichers)), "force": force}
    revision = None if force else current_revision(project)
    return start_shared_job(ENRICH, project, user, "Measure images and group duplicates", params, revision)


def start_keep_best(project: Project, user: User, name: str, query: str, keep: Sequence[str] = ()) -> Job:
    """Start a job that creates a set of the matches. Each duplicate group keeps its ids in `keep`, or else its best."""
    params = {"keep": check_asset_ids(project, keep)}
    return start_set_job(KEEP_BEST, project, user, name, query, "Keep the best of each duplicate group", params)


@transaction.atomic
def add_vectors(project: Project, name: str, ids: Sequence[Any], vectors: np.ndarray, unit: str = "asset") -> int:
    """Store a user's own vectors, all or none of them, and return how many were new or different."""
    space = get_or_create_space(project, name, unit=unit)
    if unit == "asset":
        keys, owners = check_asset_ids(project, ids), None
    else:
        find_listed_objects(project, ids)  # This refuses unknown objects.
        pairs = list(map(parse_object_id, ids))
        keys = Members.of_objects(pairs).keys.tolist()
        # No box is recorded, since vectors that users bring stay when their objects move.
        owners = {key: (*pair, 0) for key, pair in zip(keys, pairs, strict=True)}
    if written := write_vectors(space, keys, vectors, owners):
        audit.record(project, "wrote {} to the embeddings “{}”", format_count(written, "vector"), space)
    return written


@transaction.atomic
def delete_space(project: Project, name: str | None) -> None:
    space = find_space(project, name, unit=None)
    space.delete()
    audit.record(project, "deleted the embeddings “{}”", space)


@transaction.atomic
def start_embedding(
    project: Project, caller: Caller, model: str, query: str = "", name: str | None = None, unit: str = "asset"
) -> Job:
    """Start a job that computes the vectors which the matching images or objects lack.

    A model's first use in a project needs an administrator, since workers then download it or read its folder.
    """
    model = normalize_model_name(model)
    if not project.spaces.filter(model=model).exists():
        caller.require(Access.ADMINISTER, project)
    count_assets(project, query)  # This refuses a faulty query.
    if unit == "object" and get_evaluation_name(query) is not None:
        raise InvalidInput("An evaluation's objects are frozen copies. Compute the embeddings of the labels instead.")
    name = name or model.rpartition("/")[2] + ("-objects" if unit == "object" else "")
    # A model that could not be loaded leaves an empty space behind, which must not block its name.
    project.spaces.filter(name=name, count=0).exclude(model=model, unit=unit).delete()
    params = {"space": get_or_create_space(project, name, model, unit).pk, "query": query}
    title = f"Compute the embeddings “{name}”"
    return start_shared_job(EMBED, project, caller.user, title, params, current_revision(project))


def normalize_model_name(model: str) -> str:
    model = model.strip().removeprefix("https://huggingface.co/").rstrip("/")
    is_folder = os.path.isabs(model) and storable_text(model) == model and len(model) <= _MAX_MODEL_PATH_CHARACTERS
    if not is_folder and not _HUB_MODEL_NAME.fullmatch(model):
        raise InvalidInput("Name the model as on the Hugging Face hub (owner/name), or by a folder's absolute path.")
    return model


def start_text_embedding(space: Space, user: User | None, text: str) -> Job:
    """Start a job that computes the vector of a search text, or return the one that is already doing so."""
    text = normalize_search_text(space, text)
    key = f"text:{space.pk}:{hashlib.sha256(text.encode()).hexdigest()}"
    params = {"space": space.pk, "text": text}
    return start_job(EMBED_TEXT, space.project, user, f"Read the text “{text[:60]}”", params, key)


def start_image_embedding(space: Space, user: User | None, image: QueryImage) -> Job:
    """Start a job that computes the vector of an image to search with, or return the one that is already doing so."""
    params, key = {"space": space.pk, "image": image.key}, f"image:{space.pk}:{image.key}"
    return start_job(EMBED_QUERY_IMAGE, space.project, user, "Read an image to search with", params, key)


def start_projection(space: Space, user: User | None) -> Job:
    """Start a job that brings the space's 2D map up to date, or return the one that is already doing so."""
    title = f"Map the embeddings “{space}”"
    return start_job(MAP_EMBEDDINGS, space.project, user, title, {"space": space.pk}, f"map:{space.pk}")


def start_pick_diverse(space: Space, user: User, name: str, query: str, count: int) -> Job:
    """Start a job that creates a set of the `count` most diverse matches."""
    if not 1 <= count <= MAX_PICKS:
        raise InvalidInput(f"Pick from 1 to {MAX_PICKS:,} assets.")
    title = f"Pick the {count:,} most diverse assets"
    return start_set_job(PICK_DIVERSE, space.project, user, name, query, title, {"space": space.pk, "count": count})
