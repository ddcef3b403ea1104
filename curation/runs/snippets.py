"""The Python that makes a recorded loader again."""

from typing import Any

from curation.core.pages import ProjectRequest
from curation.core.snippets import connect_snippet
from curation.runs.models import Loader, LoaderInput
from curation.runs.streams import format_stream


def build_loader_snippet(request: ProjectRequest, loader: Loader) -> str:
    inputs = list(loader.inputs.all())
    names = get_input_names(len(inputs))
    lines = [f"{name} = {_format_input(request, each)}" for name, each in zip(names, inputs, strict=True)]
    sampling = format_stream(loader.stream, names)
    if "version" not in loader.stream:
        lines.append(f"stream = {sampling}")
    options = {name: value for name, value in sorted(loader.options.items()) if value is not None}
    if loader.options["shuffle"] is None:
        lines.append("dataset = stream.webdataset()")
    else:
        lines.append(f"loader = stream.pytorch_dataloader(32{_format_arguments(options)})")
    return "from scenebox.loader import mix\n" * ("mix(" in sampling) + connect_snippet(request) + "\n".join(lines)


def get_input_names(count: int) -> list[str]:
    return ["stream"] if count == 1 else [f"input_{number}" for number in range(1, count + 1)]


def _format_input(request: ProjectRequest, each: LoaderInput) -> str:
    details, client = each.details, "sec"
    if each.current_project_name != request.project.name:
        url = request.http.build_absolute_uri("/").rstrip("/")
        client = f"SceneEngineClient(scene_engine_url={url!r}, project={each.current_project_name!r})"
    arguments = dict(details["resize"] or {})
    if details["unit"] != "asset":
        arguments["unit"] = details["unit"]
        arguments |= {name: details[name] for name in ("clip_frames", "clip_stride") if name in details}
    if details["classes"] is not None:
        view = {kept["name"]: kept["labels"] for kept in details["classes"]}
        arguments["classes"] = list(view) if all(labels == [name] for name, labels in view.items()) else view
    filters = "".join(f".filter({query!r})" for query in details["filters"])
    return f"{client}.get_streamable_set({each.version_name!r}{_format_arguments(arguments)}){filters}"


def _format_arguments(arguments: dict[str, Any]) -> str:
    return "".join(f", {name}={value!r}" for name, value in arguments.items())
