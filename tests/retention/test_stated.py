"""docs/retention.md states the retention of every table and folder."""

import re
from pathlib import Path

from django.apps import apps

from scenebox_web.data_dir import DataDir
from scenebox_web.retention import saved_names

ROOT = Path(__file__).parents[2]
ROWS = [line.split("|") for line in (ROOT / "docs/retention.md").read_text().splitlines() if line.count("|") == 4]
STATED = {name for _, _, names, rule, _ in ROWS if rule.strip() for name in re.findall("`([^`]+)`", names)}


def test_every_table_has_a_stated_retention():
    tables = {model._meta.db_table for model in apps.get_models(include_auto_created=True)}
    assert not tables - STATED, "Add these to docs/retention.md, and see to it that their rows go."


def test_every_folder_has_a_stated_retention(tmp_path):
    files = [path for package in ("curation", "streaming", "scenebox_web") for path in (ROOT / package).rglob("*.py")]
    code = "".join(path.read_text() for path in files if "vendors" not in path.parts)
    stored = {f"store/{name}/" for name in re.findall(r'f"projects/\{[\w.]+\}/(\w+)', code)}
    cached = {f"cache/{name}" for name in re.findall(r'SCENEBOX_CACHE_DIR, f?"(\w+)', code)}
    own = {path.name for path in vars(DataDir(str(tmp_path))).values() if path != tmp_path} - {"store", "cache"}
    assert len(stored) > 5 and len(cached) > 3
    assert not {name for name in stored | cached | own if not any(each.startswith(name) for each in STATED)}


def test_the_fields_that_are_searched_for_names_exist():
    for label, names in saved_names._OTHER_FIELDS.items():
        assert {field.name for field in apps.get_model(label)._meta.concrete_fields} >= set(names)
