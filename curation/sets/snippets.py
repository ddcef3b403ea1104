"""The Python that a set's page offers for copying."""

from collections import Counter

from curation.assets.catalogue import class_list
from curation.core.pages import ProjectRequest
from curation.core.snippets import FRAMES_LOOP, TRAINING_LOOP, connect_snippet
from curation.query.language.fields import Catalogue
from curation.query.language.parser import literal
from curation.query.services import count_assets
from curation.sets.lookup import members_query
from curation.sets.models import Version
from scenebox.errors import QueryError

_WEBDATASET_LOOP = "for sample in streamable_set.webdataset():\n    ..."
_CLASSES_IN_EXAMPLES = 2


def build_set_snippets(request: ProjectRequest, reference: str, version: Version | None) -> dict[str, str]:
    """Return the snippets by their titles. Their examples use the version's commonest classes, if it has any."""
    connect = connect_snippet(request)

    def start(options: str = "", name: str = "streamable_set") -> str:
        return f"{connect}{name} = sec.get_streamable_set(set_id={reference!r}{options})\n"

    counts = Counter(version.snapshot.class_counts or {} if version else dict.fromkeys(class_list(request.project), 1))
    classes = [label for label, _ in counts.most_common(_CLASSES_IN_EXAMPLES)]
    query = f"object(label = {literal(classes[0])})" if classes else "asset.bytes > 10000"
    whole = start(name="whole")
    snippets = {"PyTorch": start() + TRAINING_LOOP, "Resized": start(", short_side=256") + TRAINING_LOOP}
    if _has_frames(request, reference):
        snippets["Frames"] = start(', unit="frame"') + FRAMES_LOOP
    if classes:
        snippets |= {
            "Classes": start(f", classes={classes!r}") + TRAINING_LOOP,
            "Crops": start(', unit="object"') + TRAINING_LOOP,
            "Balanced": f'{whole}streamable_set = whole.balanced(by="label")  # or .weighted(field)\n{TRAINING_LOOP}',
        }
    return snippets | {
        "Filter": f"{whole}streamable_set = whole.filter({query!r})\n{TRAINING_LOOP}",
        "Mix": (
            f"from scenebox.loader import mix\n{whole}"
            f"streamable_set = mix([whole, whole.filter({query!r})], weights=[0.7, 0.3])\n{TRAINING_LOOP}"
        ),
        "One sample": start() + "image, metadata, annotations = streamable_set[0]  # or streamable_set.get(asset_id)",
        "WebDataset": start() + _WEBDATASET_LOOP,
        "Export": f'{connect}print(sec.export_set({reference!r}, "coco", "export"))',
    }


def _has_frames(request: ProjectRequest, reference: str) -> bool:
    """Return whether a member is in a frame. A project without drives is spared the query."""
    if not Catalogue(request.project).get_field("asset.step").types:
        return False
    try:
        return count_assets(request.project, f"{members_query(reference)} and exists(asset.step)") > 0
    except QueryError:
        return False
