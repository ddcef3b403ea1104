"""The client can do what pages do, and its calls say what they take and return."""

import inspect
import re
import typing
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import pytest

import scenebox
from scenebox import clients
from scenebox.clients import results
from scenebox.loader import StreamableSet, mix
from scenebox.loader.stream import StatefulLoader
from tests.e2e.test_every_route import PARAMETER, read_table

CLASSES = {name: getattr(clients, name) for name in clients.__all__} | {"StreamableSet": StreamableSet}
UNTYPED = re.compile(r"^(typing\.)?Any$|dict\[str, (typing\.)?Any\]|^<class '(dict|list)'>$")
FREE_FORM = {
    "StreamableSet.tensorflow_dataset": "TensorFlow has no types that can be checked without it.",
    "StatefulLoader.state_dict": "PyTorch's protocol names this type, and users only hand the state back.",
}
SCHEMA_NAMES = {
    "AssetSet": "Set",
    "AuditEntry": "Audit",
    "Change": "ChangeWithEffect",
    "DriveSequence": "Sequence",
    "Embeddings": "Space",
    "FoundObject": "Object",
    "ImportConflict": "Conflict",
    "JobError": "ErrorDetail",
    "RoundItem": "Item",
    "RunRecord": "Run",
    "VendorAccount": "Account",
}
"""These results have another name in the API's schema."""
MADE_BY_THE_CLIENT = {"SimilarAsset", "SimilarObject", "DashboardScope", "Confusion.matrix"}


def read_calls():
    """Return `{(method, route): calls}`. A page without a call has a reason in their place."""
    table = {}
    for line in Path(__file__).with_name("client_calls.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            method, route, calls = line.split(maxsplit=2)
            route = route.replace("PAGES/", "projects/<project>/").removeprefix("/")
            table[method, route] = [] if calls.startswith("- ") else calls.split()
    return table


def test_every_page_has_a_call_in_the_client_or_a_reason_why_not():
    pages = {
        (method, PARAMETER.sub(r"<\1>", route))
        for (method, route), (rank, _) in read_table().items()
        if rank != "signature" and not route.startswith(("api/", "admin/"))
    }
    table = read_calls()
    assert table.keys() == pages
    for calls in table.values():
        for call in calls:
            assert callable(
                attrgetter(call if "." in call else f"SceneEngineClient.{call}")(SimpleNamespace(**CLASSES))
            )
    changes_to_projects = [key for key in table if key[0] != "get" and key[1].startswith("projects/")]
    assert [key for key in changes_to_projects if not table[key]] == []


def list_public_calls():
    yield from (("launch", scenebox.launch), ("mix", mix))
    for cls in (*CLASSES.values(), StatefulLoader):
        for name, member in inspect.getmembers(cls, inspect.isroutine):
            if name[0] != "_" and str(getattr(member, "__module__", "")).startswith("scenebox"):
                yield f"{cls.__name__}.{name}", getattr(member, "func", member)


def find_gaps(name, function):
    text, signature = inspect.getdoc(function) or "", inspect.signature(function)
    if not text:
        yield "has no docstring"
    for parameter in signature.parameters.values():
        if parameter.name != "self" and not re.search(rf"^ +\**{parameter.name}: \S|`{parameter.name}`", text, re.M):
            yield f"does not describe {parameter.name}"
        if parameter.name != "self" and parameter.annotation is parameter.empty:
            yield f"has no type for {parameter.name}"
    returned = signature.return_annotation
    if returned is signature.empty or (UNTYPED.search(str(returned)) and name not in FREE_FORM):
        yield "has no typed result"


def test_public_calls_describe_every_argument_and_type_their_results():
    calls = dict(list_public_calls())
    assert {"SceneEngineClient.count", "Evaluation.compare", "StreamableSet.batches"} <= calls.keys()
    assert [f"{name} {gap}" for name, function in calls.items() for gap in find_gaps(name, function)] == []
    assert [name for name, cls in CLASSES.items() if not cls.__doc__] == []


def test_the_check_notices_each_gap():
    def vague(query, limit: int) -> list[dict[str, typing.Any]]:
        """Return up to `limit` things."""

    assert list(find_gaps("", vague)) == ["does not describe query", "has no type for query", "has no typed result"]


@pytest.mark.slow
def test_typed_results_have_the_keys_that_the_api_sends(openapi):
    schemas, wrong = openapi["components"]["schemas"], []
    for name, result in inspect.getmembers(results, typing.is_typeddict):
        if name not in MADE_BY_THE_CLIENT:
            sent = schemas.get(SCHEMA_NAMES.get(name, name), {}).get("properties", {})
            hints = typing.get_type_hints(result)
            wrong += [f"{name}.{key}" for key in hints.keys() ^ sent.keys()]
            nullable = [key for key in hints.keys() & sent.keys() if sent[key].get("nullable")]
            wrong += [f"{name}.{key} may be None" for key in nullable if not re.search("None$|Any$", str(hints[key]))]
    assert sorted(set(wrong) - MADE_BY_THE_CLIENT) == []
