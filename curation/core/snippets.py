from curation.core.pages import ProjectRequest
from scenebox.constants import DEFAULT_PROJECT


def connect_snippet(request: ProjectRequest) -> str:
    url = request.http.build_absolute_uri("/").rstrip("/")
    project = "" if request.project.name == DEFAULT_PROJECT else f", project={request.project.name!r}"
    return (
        "from scenebox.clients import SceneEngineClient\n\n"
        f"sec = SceneEngineClient(scene_engine_url={url!r}{project})  # reads SCENEBOX_TOKEN\n"
    )


TRAINING_LOOP = (
    "dataloader = streamable_set.pytorch_dataloader(num_workers=4, batch_size=32, shuffle=True)\n"
    "for images, metadata, annotations in dataloader:\n"
    "    ..."
)
