"""Sorting and counting as docs/queries.md tells them, in plain Python."""

from collections import Counter

from tests.support import oracle


def values_of(item, field):
    """An item is an asset with all its annotations or, standing for an object, with just that one."""
    if field.startswith("object."):
        name = field.removeprefix("object.")
        return [value for annotation in item["annotations"] for value in oracle.annotation_values(annotation, name)]
    return oracle.metadata_values(item, field)


def rank(value):
    if isinstance(value, str):
        return (2, oracle.instant(value), value) if oracle.instant(value) else (3, value)
    return int(not isinstance(value, bool)), value


def ranks_of(item, field):
    return {rank(value) for value in values_of(item, field) if not isinstance(value, dict)}


def in_order(items, sort):
    if not sort:
        return items
    field, descending = sort.lstrip("-"), sort.startswith("-")
    first = max if descending else min
    valued = [item for item in items if ranks_of(item, field)]
    valued.sort(key=lambda item: first(ranks_of(item, field)), reverse=descending)
    return valued + [item for item in items if not ranks_of(item, field)]


def is_in(item, field, entry):
    """`entry` is a value or a bin of a facet."""
    if "value" in entry:
        return rank(entry["value"]) in ranks_of(item, field)
    return any(
        oracle.compares(">=", value, entry["start"]) and oracle.compares("<", value, entry["end"])
        for value in values_of(item, field)
    )


def check_facet(facet, items, field, limit):
    assert facet["missing"] == sum(not values_of(item, field) for item in items)
    counts = Counter(found for item in items for found in ranks_of(item, field))
    if "bins" in facet:
        for entry in facet["bins"]:
            assert entry["count"] == sum(is_in(item, field, entry) for item in items)
        for number in [found for found in counts if found[0] == 1]:
            assert facet["bins"][0]["start"] <= number[1] < facet["bins"][-1]["end"]
            del counts[number]
        listed = facet.get("other_values", []) if facet["bins"] else None
    else:
        assert facet["distinct"] == len(counts)
        listed = facet["values"]
    if listed is not None:
        commonest = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:limit]
        assert [(rank(entry["value"]), entry["count"]) for entry in listed] == commonest
