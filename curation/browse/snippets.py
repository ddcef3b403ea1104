"""Python for users to copy. Names go in through `repr`, so no name can become code."""

from curation.browse.view_state import ViewState
from curation.core.pages import ProjectRequest
from curation.core.snippets import TRAINING_LOOP, connect_snippet


def view_snippets(request: ProjectRequest, query: str, view: ViewState) -> dict[str, str]:
    start, order = f"{connect_snippet(request)}query = {query!r}\n", f", sort={view.sort!r}" if view.sort else ""
    search = (
        f'for found in sec.search_objects(query{order}):\n    print(found["asset_id"], found["annotation"]["label"])'
        if view.unit == "object"
        else f'for asset in sec.search(query{order}):\n    print(asset["id"], asset["metadata"]["asset"]["uri"])'
    )
    found = {"Search": start + search}
    found["PyTorch"] = f"{start}streamable_set = sec.get_streamable_set(query=query)\n{TRAINING_LOOP}"
    if view.fields:
        found["Facets"] = f"{start}print(sec.facets({list(view.fields)!r}, query))"
    return found
