"""Streams with transforms that are defined in a `__main__` without a file, as a notebook's are."""

import sys
import types

CELL = """
from harness import open_set, report
from scenebox import InvalidInput

def measure(image):
    return image.width

def stream(transform, **options):
    try:
        loader = open_set().batches(4, asset_transform=transform, **options)
        return [int(width) for widths, _, _ in loader for width in widths]
    except InvalidInput as error:
        return str(error)

report({
    "function": stream(measure, num_workers=2),
    "lambda": stream(lambda image: image.width, num_workers=2),
    "none": len(list(open_set().batches(4, num_workers=2))),
    "forked": stream(measure, num_workers=2, multiprocessing_context="fork"),
})
"""

notebook = sys.modules["__main__"] = types.ModuleType("__main__")
exec(CELL, vars(notebook))
