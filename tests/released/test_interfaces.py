"""Everything that a release offered by name still exists. Both sides are described from their code."""

import re

import pytest

from tests.released.releases import TODAY
from tests.released.scripts import describe_client

REQUIRED = " (required)"
VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")
# A migration turns these rows into bitmaps, and tests/stored checks that versions keep their members.
MIGRATED = {"sets has the table sets_snapshotmember"}
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def released_server(release):
    return release.run_script("describe_server")


@pytest.fixture(scope="module")
def todays_server():
    return TODAY.run_script("describe_server")


@pytest.mark.parametrize("topic", ["routes", "api", "audit actions", "commands", "settings", "packaging", "jobs"])
def test_the_server_keeps_its_released_interface(released_server, todays_server, topic):
    released = {statement.removesuffix(REQUIRED) for statement in released_server[topic]}
    today = {statement.removesuffix(REQUIRED) for statement in todays_server[topic]}
    assert len(released) > 5
    assert sorted(released - today - MIGRATED) == []


@pytest.mark.parametrize("topic", ["api", "commands"])
def test_no_released_operation_or_command_requires_more(released_server, todays_server, topic):
    released = released_server[topic]
    newly_required = [statement for statement in set(todays_server[topic]) - set(released) if REQUIRED in statement]
    # A new operation, command or optional object may require what it likes.
    owners = {
        statement: re.sub(r"( takes \w+ in the \w+|\.\w+| argument \d+| -\S+) \(required\)", "", statement)
        for statement in newly_required
    }
    known = {statement.partition(" is ")[0] for statement in released}
    assert [statement for statement, owner in owners.items() if owner in known] == []


def test_the_client_keeps_its_released_names_and_signatures(release):
    released, today = release.run_script("describe_client"), describe_client.main()
    assert "scenebox.loader.StreamableSet.batches().state_dict" in released
    assert sorted(released.keys() - today.keys()) == []
    faults = [f"{name}: {fault}" for name in released for fault in find_incompatibilities(released[name], today[name])]
    assert faults == []


def find_incompatibilities(old, new):
    if "value" in old and old["value"] != new.get("value"):
        yield f"is no longer {old['value']!r}"
    yield from (f"no longer derives from {base}" for base in old.get("bases", []) if base not in new.get("bases", []))
    if "parameters" in old:
        yield from compare_parameters(old["parameters"], new.get("parameters", []))


def compare_parameters(old, new):
    """Yield each way in which a call that fitted the old parameters could fail, or mean something else."""
    new_by_name = {parameter["name"]: parameter for parameter in new}
    for position, parameter in enumerate(old):
        name, kind = parameter["name"], parameter["kind"]
        if kind in VARIADIC:
            if kind not in [other["kind"] for other in new]:
                yield f"has lost *{name}"
        elif name not in new_by_name:
            yield f"has lost {name}"
        elif parameter["default"] not in (None, new_by_name[name]["default"]):
            yield f"has another default for {name}"
        elif kind != "KEYWORD_ONLY" and (new.index(new_by_name[name]), new_by_name[name]["kind"]) != (position, kind):
            yield f"has moved {name}"
    for name in new_by_name.keys() - {parameter["name"] for parameter in old}:
        if new_by_name[name]["default"] is None and new_by_name[name]["kind"] not in VARIADIC:
            yield f"requires {name}"


@pytest.mark.parametrize(
    ("changed", "faults"),
    [
        (lambda a, b=1, c=2, *, d=3, e=4: None, []),
        (lambda a=0, b=1, *, d=3, **more: None, []),
        (lambda a, *, d=3: None, ["has lost b"]),
        (lambda a, b=2, *, d=3: None, ["has another default for b"]),
        (lambda a, c=2, b=1, *, d=3: None, ["has moved b"]),
        (lambda a, *, b=1, d=3: None, ["has moved b"]),
        (lambda a, b=1, *, d=3, e: None, ["requires e"]),
    ],
)
def test_a_signature_may_gain_optional_parameters_and_change_in_no_other_way(changed, faults):
    old, new = map(describe_client.describe_parameters, [lambda a, b=1, *, d=3: None, changed])
    assert list(compare_parameters(old, new)) == faults


def test_the_make_targets_and_variables_that_users_were_given_remain(release):
    guide = (release.path / "README.md").read_text() + (release.path / "docs" / "operations.md").read_text()
    released_makefile, makefile = ((tree.path / "Makefile").read_text() for tree in (release, TODAY))
    targets = set(re.findall(r"(?:^|`)make ([a-z-]+)", guide, re.MULTILINE))
    variables = set(re.findall(r"\$(?:\(|\$\{?)([A-Z_]+)", released_makefile)) & set(re.findall(r"\w+", guide))
    assert {"run", "test"} <= targets <= set(re.findall(r"^([a-z-]+):", makefile, re.MULTILINE))
    assert {"DATA", "PORT"} <= variables <= set(re.findall(r"\$(?:\(|\$\{?)([A-Z_]+)", makefile))


def test_released_migrations_have_not_changed_by_a_byte(release):
    paths = [path.relative_to(release.path) for path in release.path.glob("**/migrations/0*.py")]
    assert paths
    changed = [path for path in paths if (release.path / path).read_bytes() != (TODAY.path / path).read_bytes()]
    assert changed == []
