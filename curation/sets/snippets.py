"""The Python that a set's page offers for copying."""

from curation.core.pages import ProjectRequest
from curation.core.snippets import TRAINING_LOOP, connect_snippet

_WEBDATASET_LOOP = "for sample in streamable_set.webdataset():\n    ..."


def build_set_snippets(request: ProjectRequest, reference: str) -> dict[str, str]:
    start = f"{connect_snippet(request)}streamable_set = sec.get_streamable_set(set_id={reference!r})\n"
    return {
        "PyTorch": start + TRAINING_LOOP,
        "WebDataset": start + _WEBDATASET_LOOP,
        "Export": f'{connect_snippet(request)}print(sec.export_set({reference!r}, "coco", "export"))',
    }
