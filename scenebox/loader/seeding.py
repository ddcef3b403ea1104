"""Seeds the random numbers of transforms by sample, so that they do not depend on who runs them."""

import functools
import hashlib
import random
import sys
import types
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_MOST_OBJECTS_SEARCHED = 5_000
_LONGEST_CONTAINER_SEARCHED = 200


class Seeder:
    """Covers the global generators of Python, NumPy and torch, and those that the transforms hold themselves."""

    def __init__(self, transforms: Iterable[Any]) -> None:
        self._torch = sys.modules.get("torch")
        self._held = _generators_in(transforms, self._torch)

    def seed(self, *key: object) -> None:
        noise = hashlib.shake_128(repr(key).encode()).digest(8 * (3 + len(self._held)))
        for_python, for_numpy, for_torch, *others = np.frombuffer(noise, "<u8").tolist()
        random.seed(for_python)
        np.random.seed(for_numpy % 2**32)
        if self._torch:
            self._torch.default_generator.manual_seed(for_torch)
        for generator, seed in zip(self._held, others, strict=True):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(seed).state
            elif isinstance(generator, random.Random | np.random.RandomState):
                generator.seed(seed % 2**32)
            else:
                generator.manual_seed(seed)

    @contextmanager
    def sparing_the_caller(self) -> Iterator[None]:
        """For transforms in the caller's own process, whose dropout must not follow from the last sample."""
        python, numpy, torch = (
            random.getstate(),
            np.random.get_state(),
            self._torch and self._torch.get_rng_state(),
        )
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
            if self._torch:
                self._torch.set_rng_state(torch)


def _generators_in(roots: Iterable[Any], torch: Any) -> list[Any]:
    """Each worker would otherwise get a copy in the same state, and repeat the others' augmentations."""
    kinds = (random.Random, np.random.Generator, np.random.RandomState, *([torch.Generator] if torch else []))
    waiting, found = deque(roots), []
    seen: dict[int, Any] = {}  # Holding each object keeps its id from being reused.
    while waiting and len(seen) < _MOST_OBJECTS_SEARCHED:
        item = waiting.popleft()
        if id(item) not in seen:
            seen[id(item)] = item
            if isinstance(item, kinds):
                found.append(item)
            else:
                waiting += _parts_of(item)
    return found


def _parts_of(item: Any) -> list[Any]:
    if isinstance(item, dict | list | tuple):
        parts = item.values() if isinstance(item, dict) else item
        return list(parts) if len(item) <= _LONGEST_CONTAINER_SEARCHED else []
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, types.MethodType):
        return [item.__self__, item.__func__]
    if isinstance(item, types.FunctionType):
        named = [item.__globals__.get(name) for name in item.__code__.co_names]
        return [*named, item.__defaults__, item.__kwdefaults__, *(item.__closure__ or ())]
    if isinstance(item, types.CellType):
        try:
            return [item.cell_contents]
        except ValueError:
            return []
    if isinstance(item, type | types.ModuleType):
        return []
    return [getattr(item, "__dict__", None), vars(type(item)).get("__call__")]
