"""Seeds the random numbers of transforms for each sample, so that they do not depend on which worker runs them."""

import functools
import hashlib
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

_MAX_OBJECTS_SEARCHED = 5_000
_MAX_CONTAINER_LENGTH = 200


class TransformSeeder:
    """Seeds the global generators of Python, NumPy and torch, and those that the transforms hold themselves.

    Otherwise each worker would get copies of the transforms' generators in one state, and would repeat the other
    workers' augmentations.
    """

    def __init__(self, transforms: Iterable[Any]) -> None:
        self._torch = sys.modules.get("torch")
        self._own_generators = _find_generators(transforms, self._torch)

    def seed(self, *key: object) -> None:
        """Give each generator a seed of its own that follows from the key."""
        noise = hashlib.shake_128(repr(key).encode()).digest(8 * (3 + len(self._own_generators)))
        python_seed, numpy_seed, torch_seed, *own_seeds = np.frombuffer(noise, "<u8").tolist()
        random.seed(python_seed)
        np.random.seed(numpy_seed % 2**32)
        if self._torch:
            self._torch.default_generator.manual_seed(torch_seed)
        for generator, seed in zip(self._own_generators, own_seeds, strict=True):
            if isinstance(generator, np.random.Generator):
                generator.bit_generator.state = type(generator.bit_generator)(seed).state
            elif isinstance(generator, random.Random | np.random.RandomState):
                generator.seed(seed % 2**32)
            else:
                generator.manual_seed(seed)

    @contextmanager
    def fork_rng(self) -> Iterator[None]:
        """Restore every generator that `seed` touches afterwards, as `torch.random.fork_rng` does.

        This is for transforms that run in the training process, whose dropout must not follow from the last sample.
        The training loop may also share a transform's own generator.
        """
        generators = [random, np.random, *self._own_generators]
        if self._torch:
            generators.append(self._torch.default_generator)
        with ExitStack() as stack:
            for generator in generators:
                stack.callback(*_save_state(generator))
            yield


def _save_state(generator: Any) -> tuple[Any, ...]:
    """Return a function and the arguments with which it puts the generator back into its present state."""
    if isinstance(generator, np.random.Generator):
        return setattr, generator.bit_generator, "state", generator.bit_generator.state
    if hasattr(generator, "getstate"):
        return generator.setstate, generator.getstate()
    return generator.set_state, generator.get_state()


def _find_generators(roots: Iterable[Any], torch: Any) -> list[Any]:
    """Return the random generators that these objects refer to."""
    generator_types: tuple[type, ...] = (random.Random, np.random.Generator, np.random.RandomState)
    if torch:
        generator_types += (torch.Generator,)
    generators = find_reachable(roots, lambda item: isinstance(item, generator_types))
    # The system's generator has no state to seed or to restore.
    return [generator for generator in generators if not isinstance(generator, random.SystemRandom)]


def find_reachable(roots: Iterable[Any], is_wanted: Callable[[Any], bool]) -> list[Any]:
    """Search breadth-first for the wanted objects among those that these transforms refer to."""
    found = []
    pending = deque(roots)
    seen: dict[int, Any] = {}  # Holding each object keeps its id from being reused.
    while pending and len(seen) < _MAX_OBJECTS_SEARCHED:
        item = pending.popleft()
        if id(item) in seen:
            continue
        seen[id(item)] = item
        if is_wanted(item):
            found.append(item)
        else:
            pending += _get_referents(item)
    return found


def _get_referents(item: Any) -> list[Any]:
    """Return the objects through which a transform could reach others from this one."""
    if isinstance(item, dict | list | tuple):
        if len(item) > _MAX_CONTAINER_LENGTH:
            return []
        return list(item.values() if isinstance(item, dict) else item)
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, types.MethodType):
        return [item.__self__, item.__func__]
    if isinstance(item, types.FunctionType):
        used_globals = [item.__globals__.get(name) for name in item.__code__.co_names]
        return [*used_globals, item.__defaults__, item.__kwdefaults__, *(item.__closure__ or ())]
    if isinstance(item, types.CellType):
        try:
            return [item.cell_contents]
        except ValueError:
            return []
    if isinstance(item, type | types.ModuleType):
        return []
    return [getattr(item, "__dict__", None), vars(type(item)).get("__call__")]
