"""Python for users to copy. Names go in through `repr`, so no name can become code."""

from curation.browse.pages import Visit
from curation.browse.view_state import ViewState
from scenebox.constants import DEFAULT_PROJECT

_TRAINING_LOOP = (
    "dataloader = streamable_set.pytorch_dataloader(num_workers=4, batch_size=32, shuffle=True)\n"
    "for images, metadata, annotations in dataloader:\n"
    "    ..."
)
_WEBDATASET_LOOP = "for sample in streamable_set.webdataset():\n    ..."


def of_view(visit: Visit, query: str, view: ViewState) -> dict[str, str]:
    start, order = f"{connect(visit)}query = {query!r}\n", f", sort={view.sort!r}" if view.sort else ""
    search = (
        f'for found in sec.search_objects(query{order}):\n    print(found["asset_id"], found["annotation"]["label"])'
        if view.unit == "object"
        else f'for asset in sec.search(query{order}):\n    print(asset["id"], asset["metadata"]["asset"]["uri"])'
    )
    found = {"Search": start + search}
    found["PyTorch"] = f"{start}streamable_set = sec.get_streamable_set(query=query)\n{_TRAINING_LOOP}"
    if view.fields:
        found["Facets"] = f"{start}print(sec.facets({list(view.fields)!r}, query))"
    return found


def of_set(visit: Visit, reference: str) -> dict[str, str]:
    start = f"{connect(visit)}streamable_set = sec.get_streamable_set(set_id={reference!r})\n"
    return {
        "PyTorch": start + _TRAINING_LOOP,
        "WebDataset": start + _WEBDATASET_LOOP,
        "Export": f'{connect(visit)}print(sec.export_set({reference!r}, "coco", "export"))',
    }


def connect(visit: Visit) -> str:
    url = visit.request.build_absolute_uri("/").rstrip("/")
    project = "" if visit.project.name == DEFAULT_PROJECT else f", project={visit.project.name!r}"
    return (
        "from scenebox.clients import SceneEngineClient\n\n"
        f"sec = SceneEngineClient(scene_engine_url={url!r}{project})  # reads SCENEBOX_TOKEN\n"
    )
