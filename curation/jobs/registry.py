"""The kinds of job and the periodic tasks. Each app declares its own, in a module that its `ready()` imports."""

from collections.abc import Callable
from dataclasses import dataclass

from curation.jobs.lease import Step


@dataclass(frozen=True)
class JobKind:
    """Declares a kind of job, and registers it under its name, which job rows store.

    Each phase starts as one chunk, which may spawn more. The next phase starts when all of them are done.
    """

    name: str
    phases: tuple[Step, ...]
    spawned: tuple[Step, ...] = ()
    """The steps that the phases pass to `Lease.spawn`."""
    retry_from_start: bool = True
    """Whether a retry begins anew. That suits steps which skip what is done, and so look again at faulty files."""
    is_own_change: bool = False
    """Whether the job is a change by itself, even if its request shares a `SceneBox-Call` header with others."""
    needs_administrator: bool = False
    """Whether only an administrator may retry it."""
    is_audited: bool = True
    """Whether starting it is entered in the audit log. A job that only prepares something to look at is not."""
    calls_vendor: bool = False
    """Whether its steps wait for a labeling vendor. Such chunks get at most half of a worker's processes."""
    result_template: str = ""
    """The job's page includes this template once the job has succeeded."""
    actions_template: str = ""
    """The job's status includes this template in every state. It holds links and buttons."""

    def __post_init__(self) -> None:
        JOB_KINDS[self.name] = self

    def get_step(self, name: str) -> Step:
        return {step.name: step for step in self.phases + self.spawned}[name]


JOB_KINDS: dict[str, JobKind] = {}
PERIODIC_TASKS: list[Callable[[], None]] = []
"""Every worker runs these short tasks after each sweep, so several workers may run one at the same moment."""
