"""Every page is accessible, is no wider than the screen, shows users' text as text, and speaks to people."""

import json
import re
from urllib.parse import quote

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from tests.evaluation.small_project import ignoring_warnings
from tests.support.images import write_image, write_text
from tests.support.media import sweep, write_video
from tests.support.pages import button, expect_count, from_menu, open_tile, query_box, visit
from tests.support.rounds import connect
from tests.support.vendors.base import Shape
from tests.support.vendors.segments import SegmentsDouble

# Only the violations leave the browser, because Playwright is slow to transfer the whole report.
RUN_AXE = """async () => {
    const {violations} = await axe.run({resultTypes: ["violations"]});
    const serious = violations.filter(violation => ["serious", "critical"].includes(violation.impact));
    return serious.map(violation => [violation.id, violation.nodes[0].html]);
}"""
# Code to copy, and the text in a control, have to be exact. A query that is shown as `code` needs its backticks.
READ_TEXTS = """() => {
    const texts = [[document.title, false]];
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
        const {parentElement: parent, data} = walker.currentNode;
        const isShown = (parent.closest("select") ?? parent).checkVisibility();
        if (!isShown || parent.closest("pre, textarea, .query-echo")) continue;
        texts.push([data, Boolean(parent.closest("code, .error")) && !parent.closest("h1, h2, th")]);
    }
    for (const box of document.querySelectorAll("#query")) texts.push([box.value, true]);
    return texts.filter(([text]) => text.trim());
}"""
# This is many times quicker than a visit, since no script runs and no picture is fetched.
SHOW_FETCHED = """async address => {
    const fetched = new DOMParser().parseFromString(await (await fetch(address)).text(), "text/html");
    fetched.querySelectorAll("img").forEach(image => image.remove());
    document.querySelector("main").replaceWith(fetched.querySelector("main"));
}"""
NOT_FOR_PEOPLE = re.compile(r"""_(query|picked|deleted)-|\b[0-9a-f]{20,}\b|asset\.id in \(|\{["']\w+["']:""")
MARKUP = "\"'><img src=x onerror=\"console.error('ran')\">"


@pytest.fixture(scope="module")
def markup_project(server, tmp_path_factory):
    """Make a project in which every name, label and value is markup, and return the arguments of `tour`."""
    sec, folder = server.new_project("markup"), tmp_path_factory.mktemp("markup") / MARKUP
    write_text(folder / f"broken {MARKUP}.jpg", "")
    paths = [write_image(folder / f"{number} {MARKUP}.jpg", number) for number in range(40)]
    sweep().tofile(folder / f"z {MARKUP}.bin")
    paths += [write_video(folder / f"y {MARKUP}.webm"), folder / f"z {MARKUP}.bin"]
    job = sec.index(folder).job_id
    shape = {"label": MARKUP, "source": MARKUP, "confidence": 0.5, MARKUP: MARKUP, "bbox": [1, 1, 9, 9]}
    shape["cuboid"] = {"center": [0, 0, 0], "size": [9, 9, 9]}
    ids = sec.add_assets(
        {
            "uri": path,
            "metadata": {
                MARKUP: MARKUP * (1 + n % 2),
                "lat": n / 9,
                "lon": n / 7,
                "day": f"20{n:02}-01-01",
                "n": n,
                "odd": n % 2,
            },
            "annotations": [shape | {"type": "box"}, {"label": "plain", "bbox": [3, 3, 20, 9]}],
        }
        for n, path in enumerate(paths)
    )
    set_id = sec.create_set(MARKUP, f"exists(`{MARKUP}`)", live=True)
    sec.get_streamable_set(sec.commit_set(set_id, message=MARKUP, label_sources=[MARKUP]))
    sec.add_assets(
        [{"uri": write_image(paths[1], 0), "metadata": {MARKUP: "edited"}, "annotations": [shape | {"label": "b"}]}]
    )
    sec.enrich()
    sec.add_embeddings(ids, [[1, n] for n in range(len(ids))])
    sec.get_streamable_set(sec.commit_set(set_id, message=MARKUP, label_sources=[MARKUP]))
    sec.get_streamable_set(set_id, label_sources=[MARKUP]).shard_urls()
    filtered = sec.get_streamable_set(set_id, label_sources=[MARKUP]).filter(f"exists(`{MARKUP}`) and n < 5")
    filtered.balanced(f"`{MARKUP}`").batches(run=sec.start_run(MARKUP, url=f"https://{MARKUP}"))
    sec.embedding_map()
    split = sec.split_set(set_id, {MARKUP[:40]: 0.5, "b": 0.5}, stratify_by="label", label_source=MARKUP)
    sec.leak_report(*split.values(), group_by=f"`{MARKUP}`")
    report_jobs = [server.jobs(sec, kind)[0]["id"] for kind in ("split", "leak_report")]
    sec.create_set(f"other {MARKUP}", "n < 9")
    run_labeling_round(sec, sec.create_set(f"few {MARKUP}", "n < 3"))
    add_evaluations(sec, set_id, ids)
    listed = f"asset.id in ({', '.join(map(json.dumps, ids[:3]))})"
    sec.get_streamable_set(query=listed).batches(run=sec.start_run("of a bare query"))
    sec.create_set(f"listed {MARKUP}", listed)
    sec.set_values("`two words`", {ids[4]: MARKUP})
    sec.delete_assets(ids=sec.add_assets([{"uri": write_image(folder / f"gone {MARKUP}.jpg", 99)}]))
    sec.delete_set(sec.create_set(f"gone {MARKUP}"))
    write_text(paths[2].with_suffix(".json"), json.dumps({MARKUP: f"other {MARKUP}"}))
    assert sec.index(folder).conflicts == 1
    add_drive(sec, folder.parent / "drives")
    table = write_text(
        folder.parent / f"{MARKUP}.jsonl",
        f'{{"file": "0 {MARKUP}.jpg", "a": "{MARKUP}"}}'.replace(MARKUP, MARKUP.replace('"', '\\"')),
    )
    return sec, set_id, job, sec.import_metadata(table, dry_run=True).job_id, ids[0], report_jobs


def add_drive(sec, folder):
    paths = [write_image(folder / MARKUP / MARKUP / f"{step}.jpg", 200 + step) for step in (0, 2)]
    box = {"label": MARKUP, "bbox": [1, 1, 9, 9], "track_id": MARKUP}
    write_text(paths[0].with_suffix(".json"), json.dumps({"annotations": [box]}))
    (folder / MARKUP / "lidar").mkdir()
    sweep(seed=1).tofile(folder / MARKUP / "lidar" / "0.bin")
    sec.index(folder, sensors="{sequence}/{sensor}/{step}.*")


def run_labeling_round(sec, set_id):
    with SegmentsDouble() as vendor:
        connect(sec, vendor, MARKUP)
        sec.save_label_schema(MARKUP, {"box": [MARKUP, "plain"]}, [{"name": MARKUP}], MARKUP)
        round_ = sec.send_for_labeling(set_id, MARKUP, MARKUP, prelabels=MARKUP, target=MARKUP)
        for asset_id in vendor.asset_ids():
            vendor.submit(asset_id, [Shape("box", MARKUP, [[2, 2], [40, 9]], {MARKUP: MARKUP})])
        round_.poll().reject([asset_id], MARKUP)


def add_evaluations(sec, set_id, ids):
    """Evaluate a model twice. It mixes the classes up on the odd assets, and knows a class that the labels lack."""
    model, right = f"model {MARKUP}", {"label": "plain", "bbox": [3, 3, 20, 9], "confidence": 0.9}
    unknown = right | {"label": MARKUP.upper(), "confidence": 0.1}
    guesses = {id_: [right | {"label": MARKUP} if n % 2 else right, unknown] for n, id_ in enumerate(ids[:39])}
    sec.add_predictions(model, guesses, run=MARKUP)
    with ignoring_warnings():
        for name in (f"first {MARKUP}", MARKUP):
            sec.evaluate(set_id, model, name=name)


def tour_models(page, sec):
    visit(page, sec, "models/")
    yield "the Models page", True
    page.get_by_role("link", name=MARKUP, exact=True).first.click()
    page.locator(".slices").wait_for()
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    expect(page.get_by_role("note")).to_contain_text("training data")
    yield "an evaluation", True
    for action, text in {"Evaluate again…": "Class mapping", "Delete…": "go for good"}.items():
        from_menu(page, action)
        expect(page.get_by_role("dialog")).to_contain_text(text)
        yield action, True
        page.keyboard.press("Escape")
    page.get_by_role("link", name="Compare", exact=True).click()
    page.locator("#conclusion").wait_for()
    yield "a comparison", True
    page.go_back()
    page.get_by_role("link", name="Review labels").click()
    page.locator("#case").wait_for()
    yield "a label error", True


def tour_drive(page, sec):
    visit(page, sec, "?mode=frames")
    yield "the grid of frames", True
    page.locator(".tile").first.click()
    page.locator(".objects button").first.click()
    page.locator("[data-lane=track]").wait_for()
    yield "a drive", True


def tour_hidden_sets(page, sec):
    visit(page, sec, "runs/?name=of a bare query")
    yield "a run of a bare query", False
    page.locator(".loader .grows a").click()
    page.get_by_role("link", name="The set").wait_for()
    yield "a bare query's version", True
    page.get_by_role("link", name="The set").click()
    page.get_by_role("link", name="of a bare query").wait_for()
    yield "a bare query's set", True
    page.get_by_role("link", name="Explore them").click()
    expect_count(page, 3)
    yield "a hidden set's members", True


def tour(page, sec, set_id, index_job, preview_job, asset_id, report_jobs):
    """Open each page and dialog, and yield its name and whether it shows users' text."""
    for path in (
        "sets/",
        f"sets/{set_id}/",
        "data/",
        "conflicts/",
        "jobs/",
        f"jobs/{index_job}/",
        f"jobs/{preview_job}/",
    ):
        visit(page, sec, path)
        expect(page.locator("#lineage:empty")).to_have_count(0)
        yield path, True
    visit(page, sec, "data/")
    page.get_by_role("button", name="Browse /").first.click()
    page.get_by_role("list", name="Folders and files").wait_for()
    yield "a source's folder", True
    for path in ("runs/", f"runs/?name={quote(MARKUP)}"):
        visit(page, sec, path)
        yield path, True
    yield from tour_models(page, sec)
    yield from tour_hidden_sets(page, sec)
    yield from tour_drive(page, sec)
    visit(page, sec, "storage/")
    yield "the storage page", True
    visit(page, sec, "trash/")
    yield "the trash", True
    visit(page, sec, f"sets/{set_id}/")
    from_menu(page, "Delete…")
    page.get_by_role("region", name="What depends on it").wait_for()
    yield "the delete dialog", True
    visit(page, sec, "label-sources/")
    yield "label-sources/", False
    for path in ("activity/", f"activity/?asset={asset_id}", f"activity/{next(sec.history(asset_id))['id']}/"):
        visit(page, sec, path)
        yield path, True
    pages = ["duplicates/", f"similar/?like={asset_id}", f"map/?colour={quote(f'`{MARKUP}`')}"]
    pages += [f"sets/{set_id}@v2/{end}" for end in ("changes/", "samples/", "samples/0/")]
    for path in (*pages, *(f"jobs/{job}/" for job in report_jobs)):
        visit(page, sec, path)
        page.locator(".tile, .past, .table").first.wait_for()
        expect(page.locator("#panel-content:visible").get_by_text("Loading…")).to_have_count(0)
        yield path, True
    visit(page, sec, f"classes/?label_source={quote(MARKUP)}")
    yield "the classes", True
    page.get_by_role("button", name="Rename").first.click()
    page.get_by_label("New name").wait_for()
    yield "the rename dialog", True
    visit(page, sec, "similar/")
    button(page, "Embeddings…").click()
    page.get_by_label("Model").wait_for()
    yield "the embeddings dialog", False
    page.keyboard.press("Escape")
    sec.save_view(MARKUP, f"exists(`{MARKUP}`)", text=MARKUP)
    page.get_by_title("Saved views").click()
    page.get_by_role("dialog").get_by_role("link", name=MARKUP).wait_for()
    yield "the saved views", True
    visit(page, sec, f"sets/{set_id}/")
    from_menu(page, "Split…")
    page.get_by_label("Seed").wait_for()
    yield "the split dialog", True
    for path in ("members/", "../../tokens/", "../../profile/", "../../users/", "audit-log/?typed=few", "audit-log/"):
        visit(page, sec, path)
        yield path, "audit" in path
    for path in ("labeling/1/", "labeling/1/review/", "labeling/"):
        visit(page, sec, path)
        if path == "labeling/1/":
            expect(page.locator(".items .picture:has(img) .shape")).to_have_count(3)
        yield path, True
    for dialog in ("account", "schema"):
        page.locator(f"[aria-labelledby={dialog}s-title]").get_by_role("button", name="Edit").click()
        expect(page.get_by_label("Name")).to_have_value(MARKUP)
        yield f"the {dialog} dialog", True
        page.keyboard.press("Escape")
    visit(page, sec, f"sets/{set_id}/")
    button(page, "Send for labeling").click()
    page.get_by_label("Pre-labels").wait_for()
    yield "the send dialog", True
    page.keyboard.press("Escape")
    button(page, "Details").first.click()
    page.get_by_role("list", name="Shard sizes").wait_for()
    yield "a version", True
    visit(page, sec, f"dashboards/default/?set={set_id}&compare=other-{set_id}")
    expect(page.get_by_text("Counting…")).to_have_count(0)
    assert {"GPS positions", "Over time, by day", "n", "Box sizes"} < {*page.locator(".chart h2").all_inner_texts()}
    yield "a dashboard", True
    button(page, "Save and edit").click()
    page.keyboard.type(MARKUP + "\n")
    button(page, "Add a chart").click()
    page.get_by_label("Kind").wait_for()
    yield "a new chart", True
    visit(page, sec, "dashboards/")
    yield "the dashboards", True
    visit(page, sec, f"?q={quote(MARKUP)}")
    yield "a mistake", False
    visit(page, sec, "?mode=objects")
    query_box(page).fill("object(label = ")
    page.get_by_role("option").first.wait_for()
    yield "crops and suggestions", True
    visit(page, sec, "?mode=objects")
    from_menu(page, "Select all matching")
    for action in ("Relabel", "Set an attribute"):
        button(page, action).click()
        page.get_by_role("dialog").wait_for()
        yield f"{action} in Crops", False
        page.keyboard.press("Escape")
    visit(page, sec)
    from_menu(page, "Select all matching")
    yield "the grid", True
    for action in ("Add to set", "Tag", "Set a field", "Predict", "Export", "Python"):
        button(page, action).click()
        page.get_by_role("dialog").wait_for()
        yield action, False
        page.keyboard.press("Escape")
    for number in (0, 40, 41):
        open_tile(page, number)
        page.get_by_label("Add a tag").fill(MARKUP)
        page.keyboard.press("Enter")
        expect(page.get_by_label("Add a tag")).to_be_empty()
        page.locator(".objects button").first.click()
        page.get_by_label("Label", exact=True).wait_for()
        yield f"the viewer of asset {number}", True
        button(page, "Close").click()
    page.keyboard.press("?")
    yield "the help", False


def find_programs_words(page):
    """Return the visible texts that have a hidden set's name, a digest, a list of ids, JSON, or stray backticks."""
    texts = page.evaluate(READ_TEXTS)
    return [text.strip() for text, is_code in texts if NOT_FOR_PEOPLE.search(text) or ("`" in text and not is_code)]


def find_serious_violations(page):
    if not page.evaluate("'axe' in window"):
        page.evaluate(f"{AXE_SCRIPT}; null")
    return page.evaluate(RUN_AXE)


@pytest.mark.parametrize(("width", "scheme"), [(390, "dark"), pytest.param(1440, "light", marks=pytest.mark.long)])
def test_pages_are_accessible_fit_the_screen_and_keep_markup_as_text(page, markup_project, width, scheme):
    page.set_viewport_size({"width": width, "height": 850})
    page.emulate_media(color_scheme=scheme)
    violations = []
    for stop, shows_text in tour(page, *markup_project):
        assert page.locator("img[src=x]").count() == 0, stop
        assert not shows_text or MARKUP in page.locator("body").inner_text(), stop
        assert page.evaluate("document.documentElement.scrollWidth") <= width, stop
        violations += [(stop, "words for programs", text) for text in find_programs_words(page)]
        violations += [(stop, *violation) for violation in find_serious_violations(page)]
    assert not violations, "\n".join(map(str, violations))


def test_every_job_change_and_audit_entry_speaks_to_people(page, markup_project):
    sec, asset_id = markup_project[0], markup_project[4]
    visit(page, sec, "sets/")
    selection = {
        "ids": asset_id,
        "format": "csv",
        "csrfmiddlewaretoken": page.locator("body").get_attribute("data-csrf"),
    }
    assert page.request.post(f"/projects/{sec.project}/export/", form=selection).ok
    bare_version = sec.get_streamable_set(query="n < 2").version
    sec.verify(bare_version)
    lists = [f"/projects/{sec.project}/{name}/?page={n}" for name in ("jobs", "activity", "audit-log") for n in (1, 2)]
    opened, found = set(), []
    for address in (addresses := lists[:]):
        if address not in opened:
            opened.add(address)
            page.evaluate(SHOW_FETCHED, address)
            found += [(address, text) for text in find_programs_words(page)]
            if address in lists:
                addresses += page.locator(".grows > a").evaluate_all("links => links.map(link => link.pathname)")
    assert len(opened) > 40
    assert found == []


def test_the_chosen_theme_overrides_the_systems_and_is_kept(page, sec):
    visit(page, sec)
    light = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    page.locator(".bar summary", has_text="admin").click()
    button(page, "Dark").click()
    page.reload()
    expect(page.locator("body")).not_to_have_css("background-color", light)
