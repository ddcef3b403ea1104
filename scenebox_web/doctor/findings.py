"""What a check has found, and how that is printed."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum

from scenebox.terminal import escape_control_codes
from scenebox_web.monitoring.logs import hide_secrets

_FORMAT_VERSION = 1


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    """The outcome of one check. `advice` says what to do, and only a finding that is ok goes without."""

    check: str
    status: Status
    message: str
    advice: str = ""


def print_report(findings: Iterable[Finding], as_json: bool) -> Counter[Status]:
    """Print the findings, as text while they come or as JSON at the end, and return how many have each status."""
    done = []
    for found in findings:
        finding = Finding(found.check, found.status, _clean(found.message), _clean(found.advice))
        done.append(finding)
        if not as_json:
            label = finding.status.upper() if finding.status == Status.FAILED else finding.status
            print(f"{label:<8} {finding.check:<11} {finding.message}", flush=True)
            if finding.advice:
                print(f"{'':<20} What to do: {finding.advice}", flush=True)
    counts = Counter(finding.status for finding in done)
    if as_json:
        report = {"format": _FORMAT_VERSION, "ok": not counts[Status.FAILED], "findings": list(map(asdict, done))}
        print(json.dumps(report, indent=1))
    else:
        print("\n" + ", ".join(f"{status}: {counts[status]}" for status in Status if counts[status]))
    return counts


def _clean(text: str) -> str:
    """Return one line without secrets, in which no file's name can steer the terminal."""
    return escape_control_codes(hide_secrets(text))
