"""Random edits, imports, re-scans, moves, deletes and undos leave what a plain model says, and lose no edit.

Every step goes through the client, on real images, a COCO file and a CSV table.
"""

import copy
import itertools
import random
from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, note, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from curation.accounts.models import Project
from curation.assets.models import Asset
from curation.assets.services import describe_assets
from curation.query.columnar.compaction import refresh_cache
from curation.query.facets import get_facets
from curation.query.services import matching_ids
from curation.sets.models import SetMember
from tests.history.model import IN_SET, PREDICTION, TRASHED, Model, read_cell
from tests.support.images import write_coco, write_image, write_text
from tests.support.queries import only_cache, only_sql

pytestmark = pytest.mark.slow

ASSET_COUNT = 3
CATEGORY_IDS = {"car": 1, "van": 2, "bus": 3}
LABELS = list(CATEGORY_IDS)
FIELDS = {"weather": ["rain", "snow", "fog"], "city": ["Oslo", "Lima", "Pune"]}
TAGS = ["dark", "wet"]
WIDTHS = [20, 22, 24]
"""Boxes of one slot overlap so much that a re-scan must take them for one box."""
SLOT_PIXELS = 30
QUERIES = {
    "": lambda cells: True,
    'weather = "rain"': lambda cells: cells.get(("field", "weather")) == "rain",
    'asset.tags != "wet"': lambda cells: ("tag", "wet") not in cells,
    'object(label = "car")': lambda cells: any(box["label"] == "car" for box in get_boxes(cells).values()),
    'in_set("picked")': lambda cells: IN_SET in cells,
    'object(source = "model" and label = "car")': lambda cells: cells.get(PREDICTION) == "car",
}
ACTIONS = Counter(change_a_box=6, add_a_box=1, delete_a_box=1, set_a_field=3, remove_a_field=1, change_tags=1)
ACTIONS.update(change_members=1, rename_classes=2, import_a_table=1, import_labels=1, predict=1)
ACTIONS.update(delete=2, restore=3, purge=1, scan=6, undo=9)
"""Steps are dealt from a shuffled deck that holds each action this often."""
_project_numbers = itertools.count()


def get_boxes(cells):
    return {cell: box for cell, box in cells.items() if cell[0] == "box"}


def to_bbox(cell, width):
    return [cell[1] * SLOT_PIXELS, 0, width, 20]


def relabel(box, label):
    if label != box["label"]:
        box |= {"label": label, "category_id": None}


def write_label_file(path, boxes_by_name):
    def to_record(cell, box):
        return {"id": box["coco_id"], "category_id": box["category_id"], "bbox": to_bbox(cell, box["width"])}

    records = {name: list(itertools.starmap(to_record, boxes.items())) for name, boxes in boxes_by_name.items()}
    return write_coco(path, records, {number: label for label, number in CATEGORY_IDS.items()})


class Machine(RuleBasedStateMachine):
    """Hypothesis gives each step a seed, which decides its action and the arguments.

    With a rule for each action, Hypothesis would switch most of them off in each run, and favour the first values.
    Too few of the runs that CI has time for would then bring an edit, a re-scan and an undo together on one value.
    """

    def __init__(self, server, folder, seen):
        super().__init__()
        self.sec = server.new_project(f"machine-{next(_project_numbers)}")
        self.project = Project.objects.get(name=self.sec.project)
        self.root, self.uploads = folder / self.sec.project / "source", folder / self.sec.project / "uploads"
        self.seen = seen
        self.slots, self.coco_ids = itertools.count(), itertools.count(1)
        self.annotation_ids = {}
        self.deck = []
        self.former_values = []

    @initialize(seed=st.integers(0, 2**32))
    def index_the_source(self, seed):
        self.random = random.Random(seed)
        self.folder = self.root / "first"
        self.names = {asset: f"{asset}.png" for asset in range(ASSET_COUNT)}
        self.files = {}
        for asset, name in self.names.items():
            write_image(self.folder / name, asset)
            fields = {("field", field): self.random.choice(values) for field, values in FIELDS.items()}
            self.files[asset] = fields | self.make_box() | self.make_box()
        self.write_files()
        self.sec.index(self.root)
        self.sec.create_set("picked")
        self.ids = {int(each["metadata"]["asset"]["name"][0]): each["id"] for each in self.sec.search()}
        self.model = Model(copy.deepcopy(self.files))
        refresh_cache(self.project.pk)

    @rule(seed=st.integers(0, 2**32))
    def step(self, seed):
        self.random.seed(f"{seed} {self.random.random()}")
        if not self.deck:
            self.deck = self.random.sample(list(ACTIONS), ACTIONS.total(), counts=ACTIONS.values())
        action = getattr(self, self.deck.pop() if self.live else "restore")
        note(action.__name__)
        self.edited = copy.deepcopy(self.model.assets)
        if action in (self.scan, self.undo, self.purge):
            change = action()
        else:
            action()
            change = self.model.edit(self.edited)
        if change:
            note(f"    {change.writes}")
            change.id = next(self.sec.history(limit=1))["id"]
            assert [each.id for each in self.model.changes].count(change.id) == 1, "The history lacks this change."
            self.seen[action.__name__] += 1
        if self.random.random() < 0.25:
            refresh_cache(self.project.pk, is_quiet=self.random.random() < 0.7)

    @property
    def live(self):
        return [asset for asset, cells in self.model.assets.items() if TRASHED not in cells]

    def pick_some(self, items):
        return self.random.sample(items, self.random.randint(1, len(items))) if items else []

    def pick_other(self, values, current):
        return self.random.choice([value for value in values if value != current])

    def pick_by_query(self):
        query = self.random.choice(list(QUERIES))
        return query, [asset for asset in self.live if QUERIES[query](self.edited[asset])]

    def pick_box(self):
        boxes = [(asset, cell) for asset in self.live for cell in get_boxes(self.edited[asset])]
        return self.random.choice(boxes) if boxes else (None, None)

    def make_box(self):
        label, width = self.random.choice(LABELS), self.random.choice(WIDTHS)
        box = {"label": label, "width": width, "category_id": CATEGORY_IDS[label], "coco_id": next(self.coco_ids)}
        return {("box", next(self.slots)): box | {"occluded": None}}

    def put(self, assets, cell, value):
        for asset in assets:
            self.edited[asset].pop(cell, None)
            self.edited[asset] |= {cell: value} if value else {}

    def change_a_box(self):
        asset, cell = self.pick_box()
        if cell is None:
            return
        box, part = self.edited[asset][cell], self.random.choice(["label", "label", "width", "occluded"])
        if part == "label":
            relabel(box, self.pick_other(LABELS, box["label"]))
            changes = {"label": box["label"]}
        elif part == "width":
            box["width"] = self.pick_other(WIDTHS, box["width"])
            changes = {"bbox": to_bbox(cell, box["width"])}
        else:
            box["occluded"] = None if box["occluded"] else True
            changes = {"attributes": {"occluded": box["occluded"]}}
        self.sec.update_annotation(self.ids[asset], self.annotation_ids[cell], **changes)

    def add_a_box(self):
        asset = self.random.choice(self.live)
        [(cell, box)] = self.make_box().items()
        self.edited[asset][cell] = box | {"category_id": None, "coco_id": None}
        self.sec.add_annotation(self.ids[asset], {"label": box["label"], "bbox": to_bbox(cell, box["width"])})

    def delete_a_box(self):
        asset, cell = self.pick_box()
        if cell:
            del self.edited[asset][cell]
            self.sec.delete_annotation(self.ids[asset], self.annotation_ids[cell])

    def set_a_field(self):
        field = self.random.choice(list(FIELDS))
        values = {asset: self.random.choice(FIELDS[field]) for asset in self.pick_some(self.live)}
        for asset, value in values.items():
            self.edited[asset]["field", field] = value
        self.sec.set_values(field, {self.ids[asset]: value for asset, value in values.items()})

    def remove_a_field(self):
        asset, field = self.random.choice(self.live), self.random.choice(list(FIELDS))
        self.put([asset], ("field", field), None)
        self.sec.update_metadata(self.ids[asset], {}, remove=[field])

    def change_tags(self):
        (query, assets), tag, adds = self.pick_by_query(), self.random.choice(TAGS), self.random.random() < 0.7
        self.put(assets, ("tag", tag), adds)
        (self.sec.tag if adds else self.sec.untag)(tag, query=query)

    def change_members(self):
        (query, assets), adds = self.pick_by_query(), self.random.random() < 0.7
        self.put(assets, IN_SET, adds)
        (self.sec.add_assets_to_set if adds else self.sec.remove_assets_from_set)("picked", query=query)

    def rename_classes(self):
        query, assets = self.pick_by_query()
        names = {label: self.random.choice(LABELS) for label in self.random.sample(LABELS, 2)}
        for asset in assets:
            for box in get_boxes(self.edited[asset]).values():
                relabel(box, names.get(box["label"], box["label"]))
        self.sec.rename_labels(names, query)

    def import_a_table(self):
        assets, city = self.pick_some(self.live), self.random.choice(FIELDS["city"])
        self.put(assets, ("field", "city"), city)
        rows = "".join(f"{self.names[asset]},{city}\n" for asset in assets)
        self.sec.import_metadata(write_text(self.uploads / "cities.csv", f"file,city\n{rows}"), key="file")

    def import_labels(self):
        asset, boxes = self.random.choice(self.live), self.make_box()
        self.edited[asset] = {cell: value for cell, value in self.edited[asset].items() if cell[0] != "box"} | boxes
        self.sec.import_annotations(write_label_file(self.uploads / "boxes.json", {self.names[asset]: boxes}))

    def predict(self):
        asset, label = self.random.choice(self.live), self.random.choice(LABELS)
        self.put([asset], PREDICTION, label)
        self.sec.add_predictions("model", {self.ids[asset]: [{"label": label}]})

    def delete(self):
        asset = self.random.choice(self.live)
        self.put([asset], TRASHED, True)
        self.sec.delete_assets(ids=[self.ids[asset]])

    def restore(self):
        if assets := self.pick_some([asset for asset in self.edited if asset not in self.live]):
            self.put(assets, TRASHED, None)
            self.sec.restore_assets([self.ids[asset] for asset in assets])
        else:
            self.delete()

    def purge(self):
        if len(self.live) >= 2 and self.random.random() < 0.5:
            self.model.purge()
            self.sec.empty_trash()

    def scan(self):
        for _ in range(self.random.randint(0, 4)):
            self.change_the_files()
        if self.random.random() < 0.7:
            self.contradict_an_edit()
        if self.random.random() < 0.4:
            self.move_originals()
        self.write_files()
        change, clashes = self.model.scan(self.files)
        report = self.sec.index(self.root)
        assert (report.added, report.missing) == (0, 0)
        open_conflicts = {conflict["asset_id"] for conflict in self.sec.conflicts()}
        for write in clashes:
            if write.asset in self.live and write.cell[2:] in ((), ("label",), ("width",)):
                self.seen["clash"] += 1
                # A file that takes a change back may end a conflict instead.
                is_taken_back = (write.asset, write.cell, write.after) in self.former_values
                assert is_taken_back or self.ids[write.asset] in open_conflicts, f"This clash is not reported: {write}"
        self.former_values += [(write.asset, write.cell, write.before) for write in clashes]
        return change

    def change_the_files(self):
        cells = self.files[self.random.choice(list(self.files))]
        boxes = get_boxes(cells)
        match self.random.choice(["field", "label", "field", "label", "width", "add", "remove", "renumber"]):
            case "field":
                field = self.random.choice(list(FIELDS))
                cells["field", field] = self.random.choice(FIELDS[field])
            case "label":
                label = self.random.choice(LABELS)
                self.random.choice(list(boxes.values())).update(label=label, category_id=CATEGORY_IDS[label])
            case "width":
                self.random.choice(list(boxes.values()))["width"] = self.random.choice(WIDTHS)
            case "add":
                cells |= self.make_box()
            case "remove" if len(boxes) > 1:
                del cells[self.random.choice(list(boxes))]
            case "renumber":
                for box in boxes.values():
                    box["coco_id"] = next(self.coco_ids)

    def contradict_an_edit(self):
        """Change in the files one of the values that a person has changed."""
        edits = [
            write
            for write, _ in self.model.standing_edits
            if write.cell[:2] in self.files[write.asset] and write.cell[2:] in ((), ("label",), ("width",))
        ]
        if not edits:
            return
        asset, cell, *_ = self.random.choice(edits)
        cells = self.files[asset]
        if cell[0] == "field":
            cells[cell] = self.pick_other(FIELDS[cell[1]], cells[cell])
        elif cell[2:] == ("label",):
            label = self.pick_other(LABELS, read_cell(cells, cell))
            cells[cell[:2]].update(label=label, category_id=CATEGORY_IDS[label])
        else:
            cells[cell[:2]]["width"] = self.pick_other(WIDTHS, cells[cell[:2]]["width"])

    def move_originals(self):
        """Rename the folder with its label files, or one image. Either may get a name back that it once had."""
        for asset in self.files.keys() - self.model.assets.keys():
            # Only its address is remembered of a purged asset, so at another one it would be a new asset.
            (self.folder / self.names.pop(asset)).unlink()
            del self.files[asset]
        if self.random.random() < 0.5:
            self.folder = self.folder.rename(self.root / ("second" if self.folder.name == "first" else "first"))
        else:
            asset = self.random.choice(list(self.names))
            name = f"{asset}{self.random.choice(['', 'b', 'c'])}.png"
            (self.folder / self.names[asset]).rename(self.folder / name)
            self.names[asset] = name
        note(f"    moved to {self.folder.name}: {self.names}")
        self.seen["move"] += 1

    def write_files(self):
        by_name = {self.names[asset]: cells for asset, cells in self.files.items()}
        write_label_file(self.folder / "labels.json", {name: get_boxes(cells) for name, cells in by_name.items()})
        rows = [[name, *(cells["field", field] for field in FIELDS)] for name, cells in by_name.items()]
        write_text(self.folder / "table.csv", "".join(",".join(row) + "\n" for row in [["file", *FIELDS], *rows]))

    def undo(self):
        # The model holds a prediction as one value, and so cannot tell what undoing it should do.
        candidates = [
            change
            for change in self.model.changes
            if change.writes and not change.is_undone and change.writes[0].cell != PREDICTION
        ]
        if not candidates:
            return None
        built_upon = [change for change in candidates if self.model.find_built_upon(change)]
        # The hardest case is a value that later work has changed, and then changed back.
        changed_back = [
            change
            for change in built_upon
            for write in self.model.find_built_upon(change)
            if read_cell(self.model.assets[write.asset], write.cell) == write.after
        ]
        groups = [candidates[-1:], candidates[-6:], candidates, built_upon, changed_back, changed_back]
        change = self.random.choice(self.random.choice([group for group in groups if group]))
        note(f"    of {change.writes}")
        undo, left_alone = self.model.undo(change)
        report = self.sec.undo(change.id)
        assert bool(report.problems) == bool(left_alone), (report.problems, left_alone)
        self.seen["left alone"] += bool(left_alone)
        return undo

    def read_stored(self):
        """Return all assets as the model's cells, and check on the way that their ids have lasted."""
        rows = Asset.including_trash.filter(project=self.project)
        assert {str(row.pk): row.uri for row in rows} == {
            self.ids[asset]: str(self.folder / self.names[asset]) for asset in self.model.assets
        }
        trashed = {str(row.pk) for row in rows if row.deleted_at}
        members = {str(row.asset_id) for row in SetMember.objects.filter(asset_set__project=self.project)}
        described = describe_assets([int(self.ids[asset]) for asset in self.model.assets])
        stored = {}
        for asset, each in zip(self.model.assets, described, strict=True):
            cells = {("tag", tag): True for tag in each["metadata"].pop("asset")["tags"]}
            cells |= {("field", field): value for field, value in each["metadata"].items()}
            cells |= {cell: True for cell, ids in ((TRASHED, trashed), (IN_SET, members)) if each["id"] in ids}
            for annotation in each["annotations"]:
                cell, value = self.read_annotation(annotation)
                assert cell not in cells, "An annotation is there twice."
                cells[cell] = value
            stored[asset] = cells
        return stored

    def read_annotation(self, annotation):
        if annotation["source"] == "model":
            return PREDICTION, annotation["label"]
        cell = ("box", int(annotation["bbox"][0]) // SLOT_PIXELS)
        assert self.annotation_ids.setdefault(cell, annotation["id"]) == annotation["id"], "An id has changed."
        box = {name: annotation["attributes"].get(name) for name in ("category_id", "coco_id", "occluded")}
        assert box["category_id"] in (None, CATEGORY_IDS[annotation["label"]]), "A class has another's number."
        return cell, box | {"label": annotation["label"], "width": annotation["bbox"][2]}

    @invariant()
    def no_edit_is_lost_and_all_is_as_in_the_model(self):
        stored = self.read_stored()
        for write, _ in self.model.standing_edits:
            assert read_cell(stored[write.asset], write.cell) == write.after, f"An edit is lost: {write}"
        assert stored == self.model.assets

    @invariant()
    def both_engines_answer_as_the_model_does(self):
        live = {int(self.ids[asset]): self.model.assets[asset] for asset in self.live}
        labels = Counter(box["label"] for cells in live.values() for box in get_boxes(cells).values())
        for engine in (only_sql, only_cache):
            with engine():
                for query, matches in QUERIES.items():
                    expected = sorted(asset_id for asset_id, cells in live.items() if matches(cells))
                    assert matching_ids(self.project, query).tolist() == expected, (engine.__name__, query)
                facet = get_facets(self.project, ["object.label"], "", 10, "object")["object.label"]
                assert {each["value"]: each["count"] for each in facet["values"]} == labels, engine.__name__


@pytest.mark.parametrize(
    ("runs", "steps"), [(2, 40), pytest.param(12, 80, marks=[pytest.mark.long, pytest.mark.timeout(1_800)])]
)
def test_no_edit_is_ever_lost(server, tmp_path, runs, steps):
    seen = Counter()
    # Shrinking would take many minutes. A failure's notes list the steps that led to it.
    options = settings(
        max_examples=runs,
        stateful_step_count=steps,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(lambda: Machine(server, tmp_path, seen), settings=options)
    essential = ("change_a_box", "import_labels", "scan", "clash", "move", "delete", "restore", "undo", "left alone")
    assert [event for event in essential if not seen[event]] == []
