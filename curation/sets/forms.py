"""Reads the parts that several forms share."""

from curation.core.pages import ProjectRequest
from scenebox.constants import GROUND_TRUTH


def chosen_label_sources(request: ProjectRequest) -> list[str]:
    """A project without labels offers none, and takes the default."""
    if "offers_label_sources" not in request.data:
        return [GROUND_TRUTH]
    return request.data.getlist("label_source")
