"""Computes digests by which a function is recognised again, in this process or in another.

A function is its code together with all that it refers to: helpers, constants, and a model's weights. A pickle would
not do, since it names an imported function without its code, and has addresses and the order of sets in it.
"""

import dis
import hashlib
import itertools
import os
import site
import sys
import sysconfig
import uuid
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from scenebox.clients.query import QueryCalls

_LIBRARY_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)
_opaque: dict[int, tuple[Any, str]] = {}
"""An object that cannot be looked into equals only itself. It is held here, so that no other can get its id."""


def identify(function: Callable[..., Any]) -> dict[str, str]:
    """Return a digest of each part of a function, under a name for messages."""
    parts = dict(_list_parts(function)) if isinstance(function, FunctionType) else {"its state": function}
    with warnings.catch_warnings(action="ignore"):  # Some objects warn when they are asked for their state.
        return {name: _digest(value, ChainMap()) for name, value in parts.items()}


def forget_opaque_objects() -> None:
    """Let go of the objects that only their identity tells apart, since they may be large."""
    _opaque.clear()


def _digest(value: Any, outer: ChainMap[int, tuple[int, Any]]) -> str:
    """Walk all that a value refers to. The stack is explicit, as a graph may be deeper than Python's own."""
    digest = hashlib.sha256()
    seen, numbers = outer.new_child(), itertools.count()
    stack = [value]
    while stack:
        item = stack.pop()
        if item is None or type(item) in (bool, int, float, complex, str):
            digest.update(f"{item!a};".encode())
        elif isinstance(item, bytes | memoryview):
            digest.update(hashlib.sha256(item).digest())
        elif id(item) in seen:
            digest.update(b"seen %d;" % seen[id(item)][0])
        else:
            if type(item) is not tuple:
                seen[id(item)] = next(numbers), item
            is_set = isinstance(item, set | frozenset)
            contents = sorted(_digest(each, seen) for each in item) if is_set else _list_contents(item)
            digest.update(f"{type(item).__qualname__} {len(contents)};".encode())
            stack += contents
    return digest.hexdigest()


def _list_contents(value: Any) -> list[Any]:
    """Return the values that make this one what it is."""
    if type(value) in (list, tuple):
        return list(value)
    if type(value) is dict:
        return [each for pair in list(value.items()) for each in pair]
    if isinstance(value, ModuleType):
        return [value.__name__]
    if isinstance(value, QueryCalls):  # A client's token and port may differ after a restart.
        return [value._transport.project]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable]
    if isinstance(value, FunctionType):
        return [value.__qualname__, *_list_parts(value)]
    if isinstance(value, MethodType | staticmethod | classmethod):
        return [value.__func__, getattr(value, "__self__", None)]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, type):
        if _is_library(value.__module__):
            return [value.__module__, value.__qualname__]
        # Python and its libraries keep caches and line numbers under such names.
        members = vars(value).items()
        kept = [(name, each) for name, each in members if callable(each) or not name.startswith(("__", "_abc_"))]
        return [value.__bases__, *kept]
    try:
        return _list_state(value)
    except Exception:
        if type(value).__module__.partition(".")[0] in sys.stdlib_module_names:  # It is a lock, a file or the like.
            return []
        return [_opaque.setdefault(id(value), (value, uuid.uuid4().hex))[1]]


def _list_state(value: Any) -> list[Any]:
    """Return an object's state, or raise if it does not give that away."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and not value.is_quantized:
        content = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        return [str(value.dtype), tuple(value.shape), _hash_array(content)]
    if torch and isinstance(value, torch.Tensor):
        return [value.dequantize()]
    if torch and isinstance(value, torch.jit.ScriptModule):
        return [str(value.inlined_graph), value.training, dict(value.state_dict())]
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return [str(value.dtype), value.shape, _hash_array(value)]
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):  # It is pickled by its name, as a cached function is.
        return [reduced, getattr(value, "__wrapped__", None)]
    return [type(value), *reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def _hash_array(array: np.ndarray) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()


def _list_parts(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Yield a function's code and defaults, and the variables that it reads. A library's globals are its own affair."""
    code = function.__code__
    yield "its code", (sys.version_info[:2], code)
    yield "its defaults", (function.__defaults__, function.__kwdefaults__, vars(function))
    variables = {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            variables[name] = cell.cell_contents
    if _is_library(function.__globals__.get("__name__", "")):
        yield from variables.items()
        return
    names = list(_list_names(code))
    namespace = function.__globals__
    variables |= {name: namespace[name] for name, is_global in names if is_global and name in namespace}
    attributes = list(dict.fromkeys(name for name, _ in names))
    pending, modules = list(variables.items()), set()
    while pending:
        name, value = pending.pop()
        yield name, value
        if isinstance(value, ModuleType) and value not in modules and not _is_library(value.__name__):
            modules.add(value)
            pending += [(f"{name}.{each}", vars(value)[each]) for each in attributes if each in vars(value)]


def _list_names(code: CodeType) -> Iterator[tuple[str, bool]]:
    """Yield the globals and attributes that code names, each with whether it is a global."""
    for instruction in dis.get_instructions(code):
        if instruction.opcode in dis.hasname:
            yield instruction.argval, instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        elif isinstance(instruction.argval, CodeType):
            yield from _list_names(instruction.argval)


def _is_library(module_name: str) -> bool:
    """Return whether a module is Python's, an installed package's or ours, and so not what a user edits."""
    package = str(module_name).partition(".")[0]
    if package == "__main__":  # A notebook's is started from an installed file.
        return False
    file = getattr(sys.modules.get(package), "__file__", None)
    return file.startswith(_LIBRARY_FOLDERS) or package == "scenebox" if file else package in sys.stdlib_module_names
