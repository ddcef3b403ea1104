"""The job that makes a playable copy of a video whose format browsers cannot play."""

import tempfile

from django.contrib.auth.models import User

from curation.assets.models import Asset
from curation.assets.previews import find_playable_copy, open_original, playable_copy_key
from curation.assets.services import find_asset
from curation.assets.store import write_to_store
from curation.formats.videos import write_playable
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from scenebox.errors import InvalidInput

_FRAMES_PER_REPORT = 100


def start_video_conversion(asset: Asset, user: User) -> Job:
    if asset.properties["type"] != "video" or "sha256" not in asset.properties:
        raise InvalidInput("Only an indexed video can be converted for playing. Index its source first.")
    title, key = f"Convert {asset.properties['name']} for playing", f"convert_video:{asset.properties['sha256']}"
    return start_job(CONVERT_VIDEO, asset.project, user, title, {"asset": str(asset.pk)}, key)


@job_step("convert_video")
def convert_video(lease: Lease) -> None:
    asset = find_asset(lease.project, lease.params["asset"])
    if find_playable_copy(asset):
        return
    lease.progress(total=asset.properties["frames"] - lease.job.total, done=-lease.job.done)
    with open_original(asset) as (properties, original), tempfile.TemporaryFile() as copy:
        for number in write_playable(original, properties, copy):
            if number % _FRAMES_PER_REPORT == _FRAMES_PER_REPORT - 1:
                lease.progress(done=_FRAMES_PER_REPORT)
                lease.checkpoint(None)
        write_to_store(asset.project_id, playable_copy_key(asset), copy)


CONVERT_VIDEO = JobKind("convert_video", phases=(convert_video,), is_audited=False)
