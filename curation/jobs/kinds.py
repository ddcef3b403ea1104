"""The kinds of job. Each app declares its own in a module that its `ready()` imports."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from curation.jobs.lease import Lease

Step = Callable[["Lease"], None]


@dataclass(frozen=True)
class JobKind:
    """Each phase starts as one chunk, which may spawn more. The next starts when all of them are done."""

    name: str
    phases: tuple[Step, ...]
    spawned: tuple[Step, ...] = ()
    retry_from_start: bool = True
    """For steps that skip what is done anyway: a retry then looks again at the files that were at fault."""
    needs_administrator: bool = False
    """To retry it, as to start it."""

    def __post_init__(self) -> None:
        KINDS[self.name] = self

    def step(self, name: str) -> Step:
        return {step.__name__: step for step in self.phases + self.spawned}[name]


KINDS: dict[str, JobKind] = {}
CHORES: list[Callable[[], None]] = []
"""Short tasks that every worker runs after each sweep. Several workers may run one at the same moment."""
