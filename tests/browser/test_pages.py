import io
import subprocess
import sys

from PIL import Image, ImageDraw, ImageOps
from playwright.sync_api import expect

from tests.support.images import write_image
from tests.support.server import server_environment


def search(page, query):
    page.get_by_label("Query", exact=True).fill(query)
    page.keyboard.press("Enter")


def save_as_set(page, name):
    page.get_by_role("button", name="Save as set").click()
    page.get_by_label("Name").fill(name)
    page.get_by_role("button", name="Save", exact=True).click()


def test_from_the_grid_to_a_snippet_that_streams_the_same_assets(page, server, sec, shared_data):
    sec.index(shared_data / "coco-subset")
    sec.create_set("taken")
    page.goto(f"/projects/{sec.project}/")
    expect(page.locator("#count")).to_have_text("76 assets")
    page.locator(".more").scroll_into_view_if_needed()
    expect(page.locator(".tile")).to_have_count(76)

    search(page, 'object(lable = "car")')
    expect(page.get_by_role("alert")).to_contain_text("Did you mean label")
    expect(page.locator("mark")).to_have_text('lable = "car")')
    search(page, 'object(label = "car")')
    expect(page.locator(".tile")).to_have_count(sec.count('object(label = "car")'))
    shown = page.locator(".tile").evaluate_all("tiles => tiles.map(tile => tile.dataset.id)")
    page.wait_for_function("document.querySelector('.tile img').naturalWidth > 0")

    save_as_set(page, "Taken")
    expect(page.get_by_role("alert")).to_contain_text("is taken")
    page.get_by_role("button", name="Cancel").click()
    save_as_set(page, "Cars")
    page.get_by_role("button", name="Commit and pack").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text("MB)", timeout=30_000)
    page.get_by_role("button", name="Copy").click()
    snippet = page.evaluate("navigator.clipboard.readText()")
    assert "cars@v1" in snippet
    script = snippet.replace("...", "print(*(entry['asset']['id'] for entry in metadata))")
    printed = subprocess.check_output(
        [sys.executable, "-c", script], env=server_environment(SCENEBOX_TOKEN=server.token)
    )
    assert sorted(printed.decode().split()) == sorted(shown)


def test_back_restores_the_query_and_its_results(page, sec, tmp_path):
    write_image(tmp_path / "a.jpg")
    sec.index(tmp_path)
    page.goto(f"/projects/{sec.project}/?q=asset.width = 32")
    search(page, "asset.width = 1")
    expect(page.get_by_text("No asset matches")).to_be_visible()
    page.go_back()
    expect(page.locator(".tile")).to_have_count(1)
    expect(page.get_by_label("Query", exact=True)).to_have_value("asset.width = 32")


def test_boxes_lie_on_their_pixels_in_every_orientation(page, sec, tmp_path):
    upright = Image.new("RGB", (300, 100), "black")
    ImageDraw.Draw(upright).rectangle((30, 10, 129, 49), "white")
    sec.add_source(tmp_path)
    for orientation in range(1, 9):
        undo = upright.copy()
        undo.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
        exif = Image.Exif()
        exif[0x0112] = orientation
        ImageOps.exif_transpose(undo).save(tmp_path / f"{orientation}.jpg", exif=exif)
    sec.add_assets(
        {"uri": path, "annotations": [{"label": "a", "bbox": [30, 10, 100, 40]}]} for path in tmp_path.iterdir()
    )
    page.goto(f"/projects/{sec.project}/", wait_until="networkidle")
    assert page.locator(".picture rect").count() == 8
    for rect in page.locator(".picture rect").all():
        box = rect.bounding_box()
        inside = {"x": box["x"] + 4, "y": box["y"] + 4, "width": box["width"] - 8, "height": box["height"] - 8}
        assert Image.open(io.BytesIO(page.screenshot(clip=inside))).convert("L").getextrema()[0] > 200


def test_markup_in_names_labels_and_queries_stays_text(page, sec, tmp_path):
    markup = "<img src=x onerror=\"console.error('ran')\">"
    sec.add_source(tmp_path)
    sec.add_assets([{"uri": write_image(tmp_path / f"{markup}.jpg"), "annotations": [{"label": markup}]}])
    set_id = sec.create_set(markup, query=f"exists(`{markup}`) or objects() = 1")
    sec.commit_set(set_id, message=markup)
    for path in ("", f"?q={markup}", "sets/", f"sets/{set_id}/"):
        page.goto(f"/projects/{sec.project}/{path}")
        expect(page.locator("main")).to_contain_text(markup)


def test_signing_in_with_a_password_and_out_again(page, server):
    make_user = (
        "from django.contrib.auth.models import User; User.objects.create_user('visitor', password='a long one')"
    )
    server.manage("shell", "-c", make_user)
    page.context.clear_cookies()
    page.goto("/")
    for password, outcome in (("wrong", "do not match"), ("a long one", "not in any project")):
        page.get_by_label("User name").fill("visitor")
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(outcome)
    page.get_by_text("visitor").click()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
