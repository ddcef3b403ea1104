"""The dialogs that split, sample, combine and compare sets."""

import re
from typing import Any

from django.http import HttpResponse

from curation.accounts.access import Access
from curation.browse.fields import MOST_OFFERED, offered_fields
from curation.browse.pages import Visit, project_page
from curation.enrichment.pictures import images_matching
from curation.query.search import count_assets
from curation.sets.lookup import find_set, query_for
from curation.splits import leaks, sampling, splitting
from scenebox.errors import InvalidInput, NotFound


@project_page(Access.READ)
def tool_dialog(visit: Visit, set_id: str, tool: str) -> HttpResponse:
    if tool not in ("split", "sample", "combine", "leaks"):
        raise NotFound(f"There is no tool {tool[:40]!r}.")
    asset_set = find_set(visit.project, set_id)
    latest = asset_set.splits.order_by("pk").last()
    options: Any = latest.options if latest else {"ratios": {"train": 0.8, "val": 0.2}, "seed": 0}
    largest_first = sorted(options["ratios"].items(), key=lambda part: -part[1])
    return visit.render(
        f"browse/sets/tools/{tool}.html",
        set=asset_set,
        count=count_assets(visit.project, query_for(asset_set)),
        unmeasured=len(images_matching(visit.project, query_for(asset_set), "not exists(asset.phash)")),
        others=visit.project.sets.listed().exclude(pk=asset_set.pk).order_by("-pk")[:MOST_OFFERED],
        fields=offered_fields(visit.project, limit=MOST_OFFERED),
        latest=latest,
        options=options,
        ratios=", ".join(f"{name} {100 * ratio:g}" for name, ratio in largest_first),
    )


@project_page(Access.WRITE)
def split(visit: Visit, set_id: str) -> HttpResponse:
    asked = read_ratios(visit.text("ratios")), _fields(visit, "group_by"), visit.text("stratify_by"), _seed(visit)
    source = visit.text("label_source")
    return visit.go_to("job", splitting.start_split(visit.project, visit.caller.user, set_id, *asked, source).pk)


@project_page(Access.WRITE)
def sample(visit: Visit, set_id: str) -> HttpResponse:
    asked = visit.text("name"), set_id, visit.number("count"), _seed(visit), visit.text("balance_by")
    return visit.go_to("job", sampling.start_sample(visit.project, visit.caller.user, *asked).pk)


@project_page(Access.WRITE)
def combine(visit: Visit, set_id: str) -> HttpResponse:
    asked = visit.text("name"), visit.text("operation"), [set_id, visit.text("other").strip()], "live" in visit.given
    return visit.go_to("set", sampling.combine_sets(visit.project, visit.caller.user, *asked).slug)


@project_page(Access.READ, "POST")
def find_leaks(visit: Visit, set_id: str) -> HttpResponse:
    asked = visit.text("other").strip(), set_id, _fields(visit, "group_by")
    return visit.go_to("job", leaks.start_leak_report(visit.project, visit.caller.user, *asked).pk)


def read_ratios(text: str) -> dict[str, float]:
    """As in `train 80, val 20` or `train: 0.8; val: 0.2`."""
    ratios: dict[str, float] = {}
    for part in filter(str.strip, re.split(r"[;\n/]|,(?![0-9])", text[:2_000].replace("\ufeff", ""))):
        found = re.fullmatch(r"(.*[^\s:=])[\s:=]+([0-9]*[.,]?[0-9]+)\s*%?", part.strip())
        if not found or found[1] in ratios:
            raise InvalidInput(
                f"Give each part once, with its share, as in “train 80, val 20”, not “{part.strip()[:40]}”."
            )
        ratios[found[1]] = float(found[2].replace(",", "."))
    return ratios


def _fields(visit: Visit, name: str) -> list[str]:
    return list(filter(None, visit.given.getlist(name)))[:10]


def _seed(visit: Visit) -> int:
    if not re.fullmatch(r"-?[0-9]{1,18}", seed := visit.text("seed").strip() or "0"):
        raise InvalidInput("The seed must be a whole number.")
    return int(seed)
