"""The dialog that extracts frames from videos and logs, in the viewer or the selection, and the page of its job."""

from typing import Any

from django.http import HttpResponse

from curation.accounts.access import Access
from curation.browse.selection import GridSelection, selection_dialog
from curation.core.pages import ProjectRequest, project_page
from curation.indexing.forms import FramesForm, ShownFrameForm
from curation.indexing.jobs import EXTRACT_FRAMES
from curation.indexing.services import list_media_topics, start_frame_extraction
from curation.jobs.models import Job
from curation.jobs.results import job_context
from curation.query.language.filters import all_of
from curation.query.language.parser import literal
from curation.query.services import count_assets
from curation.sets.lookup import members_query

_VIDEOS = 'asset.type = "video"'
_LOGS = 'asset.type = "log"'
_MAX_TOPICS_OFFERED = 200


@selection_dialog("extract-frames", "indexing/_frames_dialog.html")
def build_frames_dialog_context(request: ProjectRequest, selection: GridSelection) -> dict[str, Any]:
    video_count = count_assets(request.project, all_of(selection.query, _VIDEOS))
    log_count = count_assets(request.project, all_of(selection.query, _LOGS))
    topics = list_media_topics(request.project, all_of(selection.query, _LOGS)) if log_count else []
    return {
        "video_count": video_count,
        "log_count": log_count,
        "topics": topics if len(topics) <= _MAX_TOPICS_OFFERED else [],
        "has_more_topics": len(topics) > _MAX_TOPICS_OFFERED,
        **request.validate(ShownFrameForm),
    }


@project_page(Access.WRITE)
def extract_frames(request: ProjectRequest) -> HttpResponse:
    data, selection = request.validate(FramesForm), GridSelection.from_request(request)
    selection.confirm()
    options = {name: data[name] for name in ("fps", "format", "frame", "topics", "reference", "tolerance")}
    job = start_frame_extraction(request.project, request.caller.user, selection.query, set_id=data["set"], **options)
    return request.render("jobs/_dialog.html", job=job)


@job_context(EXTRACT_FRAMES)
def build_frames_job_context(request: ProjectRequest, job: Job) -> dict[str, Any]:
    if not any(job.result.get(name) for name in ("added", "updated", "unchanged")):
        return {}
    if job.params["set"]:
        return {"frames_query": members_query(job.params["set"])}
    named = [f"asset.{kind} = {literal(pk)}" for kind in ("video", "log") for pk in job.result.get(f"{kind}s", [])]
    return {"frames_query": " or ".join(named or ["exists(asset.video)", "exists(asset.log)"])}
