"""Python for users to copy. Names go in through `repr`, so no name can become code."""

from curation.browse.pages import Visit
from scenebox.constants import DEFAULT_PROJECT


def index_snippet(visit: Visit) -> str:
    return _connect(visit) + 'print(sec.index("/path/to/images"))  # or "s3://bucket/prefix"'


def stream_snippet(visit: Visit, reference: str) -> str:
    return (
        f"{_connect(visit)}"
        f"streamable_set = sec.get_streamable_set(set_id={reference!r})\n"
        "dataloader = streamable_set.pytorch_dataloader(num_workers=4, batch_size=32, shuffle=True)\n"
        "for images, metadata, annotations in dataloader:\n"
        "    ..."
    )


def _connect(visit: Visit) -> str:
    url = visit.request.build_absolute_uri("/").rstrip("/")
    project = "" if visit.project.name == DEFAULT_PROJECT else f", project={visit.project.name!r}"
    return (
        "from scenebox.clients import SceneEngineClient\n\n"
        f"sec = SceneEngineClient(scene_engine_url={url!r}{project})  # reads SCENEBOX_TOKEN\n"
    )
