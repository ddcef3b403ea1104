"""Reads the tree that says how a loader's inputs are balanced, weighted and mixed.

It has the shape of a saved stream in docs/formats.md, with an input's position in place of each manifest.
"""

from collections.abc import Iterator, Sequence
from typing import Any

Stream = dict[str, Any]
KINDS = ("version", "balanced", "weighted", "mix")


def walk_inputs(stream: Stream, is_drawn: bool = True) -> Iterator[tuple[int, bool]]:
    """Yield the position of each input, and whether any sample is drawn from it."""
    if "version" in stream:
        yield stream["version"], is_drawn
    elif "mix" in stream:
        for inner, weight in zip(stream["mix"], stream.get("weights") or [1] * len(stream["mix"]), strict=True):
            yield from walk_inputs(inner, is_drawn and weight > 0)
    else:
        yield from walk_inputs(stream.get("balanced") or stream["weighted"], is_drawn)


def format_stream(stream: Stream, names: Sequence[str]) -> str:
    """Return the Python that makes the stream from its inputs, which have these names."""
    if "version" in stream:
        return names[stream["version"]]
    size = f", epoch_size={stream['epoch_size']}" if stream.get("epoch_size") else ""
    if "mix" in stream:
        weights = f", weights={stream['weights']!r}" if stream.get("weights") else ""
        return f"mix([{', '.join(format_stream(inner, names) for inner in stream['mix'])}]{weights}{size})"
    kind = "balanced" if "balanced" in stream else "weighted"
    return f"{format_stream(stream[kind], names)}.{kind}({stream['column']!r}{size})"
