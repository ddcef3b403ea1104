"""The parts that all Python snippets on pages share. Names go in through `repr`, so none can become code."""

from curation.core.pages import ProjectRequest
from scenebox.constants import DEFAULT_PROJECT

TRAINING_LOOP = (
    "dataloader = streamable_set.pytorch_dataloader(num_workers=4, batch_size=32, shuffle=True)\n"
    "for images, metadata, annotations in dataloader:\n"
    "    ..."
)
FRAMES_LOOP = (
    "# sensors=[…] chooses sensors, and window=[-2, -1, 0] adds the steps before each frame.\n"
    "dataloader = streamable_set.pytorch_dataloader(num_workers=4, batch_size=4, shuffle=True)\n"
    "for images, metadata, annotations in dataloader:\n"
    "    ...  # Each of the three is a dict by sensor."
)


def connect_snippet(request: ProjectRequest) -> str:
    """Return the lines that make a client for this server and project."""
    url = request.http.build_absolute_uri("/").rstrip("/")
    project = "" if request.project.name == DEFAULT_PROJECT else f", project={request.project.name!r}"
    return (
        "from scenebox.clients import SceneEngineClient\n\n"
        f"sec = SceneEngineClient(scene_engine_url={url!r}{project})  # reads SCENEBOX_TOKEN\n"
    )
