"""The jobs in which workers turn images and texts into vectors."""

import hashlib
import os
import re
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from django.contrib.auth.models import User
from django.db import transaction

from curation.accounts.access import Access, Caller
from curation.accounts.models import Project
from curation.core.batching import in_batches
from curation.core.sql import fetch_ids
from curation.enrichment.models import Space
from curation.enrichment.pictures import images_matching, read_pictures
from curation.enrichment.spaces import normalised, space_for, write_vectors
from curation.formats.values import storable_text
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.services import count_assets
from scenebox.errors import InvalidInput, NotFound, SceneBoxError

if TYPE_CHECKING:
    from curation.enrichment.encoders import Encoder

HOW_TO_GET_THE_EXTRA = "run pip install '.[server,embeddings]' in SceneBox's checkout on each worker, and restart it"
MAX_TEXT_CHARACTERS = 500
_IMAGES_PER_CHUNK, _IMAGES_AT_ONCE = 32, 8
_SIDE = 1_024


def has_extra() -> bool:
    return all(map(find_spec, ("torch", "transformers")))


@transaction.atomic
def start_embedding(project: Project, caller: Caller, model: str, query: str = "", name: str | None = None) -> Job:
    """Workers download a new model, or read its folder, so its first use needs an administrator."""
    model = model.strip().removeprefix("https://huggingface.co/").rstrip("/")
    is_folder = os.path.isabs(model) and storable_text(model) == model and len(model) <= 1_000
    if not (is_folder or re.fullmatch(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", model, re.ASCII)):
        raise InvalidInput("Name the model as on the Hugging Face hub (owner/name), or by a folder's absolute path.")
    if not project.spaces.filter(model=model).exists():
        caller.require(Access.ADMINISTER, project)
    count_assets(project, query)
    project.spaces.filter(name=(name := name or model.rpartition("/")[2]), count=0).exclude(model=model).delete()
    params = {"space": space_for(project, name, model).pk, "query": query}
    return start_job(EMBED, project, caller.user, f"Compute the embeddings “{name}”", params)


def vector_of_text(space: Space, user: User | None, text: str) -> np.ndarray | Job:
    """Or the job that must end first."""
    text = " ".join(text.split())
    if not space.takes_text:
        raise InvalidInput(f"The embeddings “{space}” do not come from a model that reads text, as SigLIP does.")
    if not text or len(text) > MAX_TEXT_CHARACTERS or storable_text(text) != text:
        raise InvalidInput(f"Search for a text of 1 to {MAX_TEXT_CHARACTERS} characters.")
    if phrase := space.phrases.filter(text=text).first():
        return np.frombuffer(phrase.numbers, "<f4")
    key, title = f"text:{space.pk}:{hashlib.sha256(text.encode()).hexdigest()}", f"Read the text “{text[:60]}”"
    return start_job(EMBED_TEXT, space.project, user, title, {"space": space.pk, "text": text}, key)


def space_of_job(lease: Lease) -> Space:
    if space := lease.project.spaces.filter(pk=lease.params["space"]).first():
        return space
    raise NotFound("The embeddings have been deleted.")


@job_step("plan_embedding")
def plan_embedding(lease: Lease) -> None:
    space = space_of_job(lease)
    if not space.revision:  # Pinned, so that a later version of the model never adds to these vectors.
        encoder = _encoder(space)
        unpinned = Space.objects.filter(pk=space.pk, revision="")
        unpinned.update(revision=encoder.revision, takes_text=encoder.takes_text)
    images = images_matching(lease.project, lease.params["query"])
    wanted = np.setdiff1d(images, fetch_ids("SELECT asset_id FROM enrichment_vector WHERE space_id = %s", [space.pk]))
    lease.spawn(embed_images, in_batches(wanted.tolist(), _IMAGES_PER_CHUNK))
    lease.progress(total=len(wanted))
    lease.count(added=0, unchanged=len(images) - len(wanted))


@job_step("embed_images")
def embed_images(lease: Lease) -> None:
    space = space_of_job(lease)
    encoder, computed = _encoder(space), dict[tuple[int, str], np.ndarray]()
    for batch in in_batches(read_pictures(lease, lease.payload, _SIDE), _IMAGES_AT_ONCE):
        vectors = encoder.of_images([picture for _, picture in batch])
        computed |= {(int(facts["id"]), facts["sha256"]): row for (facts, _), row in zip(batch, vectors, strict=True)}
    with lease.finishing():
        # Locked and read again: a file may have been replaced and indexed meanwhile.
        assets = lease.project.assets.filter(pk__in=lease.payload).select_for_update(no_key=True).order_by("pk")
        if current := [key for key in assets.values_list("pk", "metadata__asset__sha256") if key in computed]:
            ids, vectors = [id_ for id_, _ in current], np.stack([computed[key] for key in current])
            lease.count(added=write_vectors(space, ids, vectors))
        lease.progress(done=len(lease.payload))


@job_step("embed_text")
def embed_text(lease: Lease) -> None:
    space, text = space_of_job(lease), lease.params["text"]
    [vector] = normalised(_encoder(space).of_text(text), space.dimensions, ["the text"])
    space.phrases.get_or_create(text=text, defaults={"numbers": vector.tobytes()})


def _encoder(space: Space) -> "Encoder":
    if not has_extra():
        raise SceneBoxError(f"The worker lacks the embeddings extra: {HOW_TO_GET_THE_EXTRA}.")
    for switch in ("HF_HUB_DISABLE_TELEMETRY", "DISABLE_SAFETENSORS_CONVERSION"):
        os.environ.setdefault(switch, "1")
    from curation.enrichment.encoders import encoder_for

    return encoder_for(space.model, space.revision)


EMBED = JobKind(
    "embed", phases=(plan_embedding,), spawned=(embed_images,), result_template="enrichment/results/embed.html"
)
EMBED_TEXT = JobKind("embed_text", phases=(embed_text,))
