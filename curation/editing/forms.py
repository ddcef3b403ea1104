from curation.core.pages import ProjectRequest
from curation.core.parsing import parse_value
from curation.editing.edits import Edit, field_edit, own_field_keys
from curation.query.names import Catalogue
from curation.query.tree import Path


def field_edit_of(request: ProjectRequest) -> Edit:
    name = request.text("field")
    if "remove" in request.data:
        return field_edit(name, None, remove=True)
    known = Catalogue(request.project).field(Path(own_field_keys(name), 0), in_object=False)
    types = known.types | ({"list"} if known.list_depth else set())
    return field_edit(name, parse_value(request.text("value"), request.text("kind"), types))
