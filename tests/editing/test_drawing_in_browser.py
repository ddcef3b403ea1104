"""Drawing and correcting annotations in the viewer, by mouse, keyboard and touch, and what interrupts it."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from playwright.sync_api import expect

from scenebox.geometry import decode_mask, encode_mask
from tests.support.media import write_video
from tests.support.pages import button, open_tile, pixels_of, visit

WIDTH, HEIGHT = 300, 200
WHITE = [40, 30, 60, 40]
CAR = {"label": "car", "bbox": WHITE}
TRIANGLE = [[150, 20], [250, 30], [200, 90]]


def open_photos(page, sec, folder, *annotations, orientation=6, count=1):
    """Open the first of some dark photos that are stored turned. Upright, each has a white patch at `WHITE`."""
    upright = Image.new("RGB", (WIDTH, HEIGHT), (20, 20, 20))
    ImageDraw.Draw(upright).rectangle((40, 30, 99, 69), "white")
    upright.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    exif = Image.Exif()
    exif[0x0112] = orientation
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for path in paths:
        ImageOps.exif_transpose(upright).save(path, exif=exif, quality=95)
    sec.add_source(folder)
    ids = sec.add_assets({"uri": path, "annotations": list(annotations)} for path in paths)
    visit(page, sec)
    open_tile(page)
    return ids[0]


def on_screen(page, *points):
    sheet = page.locator(".sheet").bounding_box()
    return [(sheet["x"] + x * sheet["width"] / WIDTH, sheet["y"] + y * sheet["height"] / HEIGHT) for x, y in points]


def drag(page, *points, lets_go=True):
    first, *others = on_screen(page, *points)
    page.mouse.move(*first)
    page.mouse.down()
    for point in others:
        page.mouse.move(*point)
    if lets_go:
        page.mouse.up()


def click(page, *points):
    for point in on_screen(page, *points):
        page.mouse.click(*point)


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def stored(page, sec):
    """Wait until the page has saved its edits, and return the first asset's annotations."""
    expect(page.locator("#save-state")).to_have_text("Saved")
    return next(sec.search())["annotations"]


def near(numbers):
    return pytest.approx(np.array(numbers), abs=1)


def distances_to_line(start, end):
    """Return how far each pixel's centre is from a level line."""
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    return np.hypot(x - x.clip(start[0], end[0]), y - start[1])


@pytest.mark.parametrize("orientation", [6, *(pytest.param(n, marks=pytest.mark.long) for n in (2, 3, 5, 7, 8))])
def test_each_shape_drawn_on_a_turned_photo_comes_back_from_the_loader(page, sec, tmp_path, orientation):
    open_photos(page, sec, tmp_path, orientation=orientation)
    page.locator(".sheet img").evaluate("image => image.decode()")
    (left, top), (right, bottom) = on_screen(page, (40, 30), (100, 70))
    patch = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    assert pixels_of(page, patch, inset=6).convert("L").getextrema()[0] > 200
    button(page, "Draw a box").click()
    drag(page, (100, 70), (40, 30))
    page.keyboard.type("patch\n")
    press(page, "p")
    click(page, *TRIANGLE, TRIANGLE[0])
    press(page, "c")
    page.keyboard.type("roof\n")

    # The rest is drawn zoomed in, and moved with the right button.
    press(page, "l +")
    before = page.locator(".sheet").bounding_box()
    page.mouse.down(button="right")
    page.mouse.move(500, 10)
    page.mouse.up(button="right")
    assert page.locator(".sheet").bounding_box()["y"] != before["y"]
    press(page, "0 +")
    line, dots = [[80, 130], [120, 100], [160, 140]], [[200, 120], [220, 140]]
    click(page, *line[:2])
    page.mouse.dblclick(*on_screen(page, line[2])[0])
    press(page, "k 1")
    click(page, *dots)
    press(page, "Enter m")
    radius = 12 * WIDTH / page.locator(".sheet").bounding_box()["width"]
    drag(page, (100, 80), (150, 80), (180, 80))
    drag(page, (100, 110), (180, 110))
    press(page, "e")
    drag(page, (130, 110), (150, 110))
    drag(page, (210, 60), (220, 60))
    press(page, "g")
    page.keyboard.type("night\n")
    stored(page, sec)
    assert sum("“patch”" in change["action"] for change in sec.history()) == 8  # The last stroke has hit nothing.

    image, _, annotations = sec.get_streamable_set(query="")[0]
    box, polygon, polyline, points, mask, classification = annotations
    assert [(each["type"], each["label"]) for each in annotations] == [
        *(("box", "patch"), ("polygon", "roof"), ("polyline", "roof")),
        *(("keypoints", "patch"), ("mask", "patch"), ("classification", "night")),
    ]
    white = image.convert("L").point(lambda value: 255 * (value > 128)).getbbox()
    assert box["bbox"] == near([*white[:2], white[2] - white[0], white[3] - white[1]]) and box["bbox"] == near(WHITE)
    assert np.array(polygon["polygons"]) == near([TRIANGLE]) and polygon["bbox"] == near([150, 20, 100, 70])
    assert np.array(polyline["points"]) == near(line)
    assert np.array(points["keypoints"]) == near([[*dot, 2] for dot in dots])
    painted = np.minimum(distances_to_line((100, 80), (180, 80)), distances_to_line((100, 110), (180, 110)))
    erased, pixels = distances_to_line((130, 110), (150, 110)), decode_mask(mask["mask"])
    assert pixels[(painted < radius - 1) & (erased > radius + 1)].all()
    assert not pixels[(painted > radius + 1) | (erased < radius - 1)].any()
    assert "bbox" not in classification


def test_shapes_are_moved_resized_reshaped_and_deleted_and_each_step_can_be_undone(page, sec, tmp_path):
    blob = np.zeros((HEIGHT, WIDTH), bool)
    blob[120:160, 40:80] = True
    others = [{"label": "roof", "polygons": [TRIANGLE]}, {"label": "pond", "mask": encode_mask(blob)}]
    open_photos(page, sec, tmp_path, CAR | {"speed": 3, "area": 2400}, *others, count=2)
    form = page.locator("#annotation")
    drag(page, (70, 50), (80, 55))
    drag(page, (110, 45), (120, 60))
    form.get_by_label("x", exact=True).fill("5000")
    press(page, "Enter")
    expect(form).to_contain_text("would leave the picture, which is 300 × 200")
    form.get_by_label("speed", exact=True).fill("4")
    form.get_by_label("New attribute").click()
    page.keyboard.type("parked\ntrue\n")
    car = stored(page, sec)[0]
    assert car["bbox"] == near([50, 35, 70, 40]) and car["attributes"] == {"speed": 4, "parked": True}

    click(page, (200, 45))
    expect(form.get_by_label("width")).to_have_value("100")
    assert page.locator("#guides .bounds").get_attribute("d") == "M150 20h100v70h-100Z"
    drag(page, (200, 25), (200, 5))
    drag(page, (200, 90), (210, 100))
    click(page, TRIANGLE[0])
    button(page, "Delete the point").click()
    drag(page, (60, 140), (70, 150))
    drag(page, (90, 170), (130, 170))
    _, roof, pond = stored(page, sec)
    assert np.array(roof["polygons"]) == near([[[200, 5], [250, 30], [210, 100]]])
    assert roof["bbox"] == near([200, 5, 50, 95])
    assert pond["bbox"] == [50, 130, 80, 40] and decode_mask(pond["mask"]).sum() == 3200

    press(page, "Delete Control+z")
    expect(page.locator("#toast")).to_contain_text("Undone: Delete the “pond”")
    button(page, "Undo your latest change").click()
    expect(page.locator("#toast")).to_contain_text("Undone: Move or resize the “pond”")
    assert stored(page, sec)[2]["bbox"] == [50, 130, 40, 40]
    button(page, "Redo your latest change").click()
    expect(page.locator("#toast")).to_contain_text("Redone")
    assert stored(page, sec)[2] == pond

    # The next image is asked for while the corner is still held.
    click(page, (70, 50))
    drag(page, (120, 75), (140, 95), lets_go=False)
    press(page, "ArrowRight")
    expect(page.locator("#viewer-title")).to_have_text("1.jpg")
    page.mouse.up()
    assert stored(page, sec)[0]["bbox"] == near([50, 35, 90, 60])


def test_a_lost_answer_a_dropped_connection_a_reload_and_back_lose_and_double_nothing(page, sec, tmp_path, faults):
    open_photos(page, sec, tmp_path, CAR)
    warnings = []
    page.on("dialog", lambda dialog: (warnings.append(dialog.type), dialog.accept()))
    expect(button(page, "1 car")).to_be_visible()
    # The first request reaches the server and loses its answer, and later ones do not get there.
    page.route("**/add-object/", lambda route: route.abort())
    page.route("**/add-object/", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "b 1")
    drag(page, (150, 100), (200, 150))
    expect(page.locator("#unsaved")).to_contain_text("1 edit is not saved yet")
    assert len(next(sec.search())["annotations"]) == 2
    drag(page, (200, 150), (220, 160))
    page.get_by_label("Label", exact=True).fill("van")
    press(page, "Enter p")
    click(page, *TRIANGLE[:2])
    expect(page.locator("#unsaved")).to_contain_text("3 edits are not saved yet")
    page.reload()
    expect(page.locator("#shapes text")).to_have_text(["van", "car"])
    assert warnings == ["beforeunload"]
    page.unroute_all(behavior="wait")
    page.evaluate("dispatchEvent(new Event('online'))")
    _, van = stored(page, sec)
    assert van["label"] == "van" and van["bbox"] == near([150, 100, 70, 60])

    page.go_back()
    expect(page.locator("#toast")).to_contain_text("The polygon on 0.jpg is not finished")
    page.go_forward()
    expect(button(page, "Finish")).to_be_visible()
    click(page, TRIANGLE[2])
    press(page, "Enter 1")
    page.get_by_label("Add a classification").press_sequentially("day\nday\n")
    annotations = stored(page, sec)
    assert [each["label"] for each in annotations] == ["car", "van", "car", "day"]
    assert np.array(annotations[2]["polygons"]) == near([TRIANGLE])
    assert faults and all("ERR_FAILED" in fault for fault in faults)
    faults.clear()


def test_a_second_tab_overwrites_nothing_unseen_and_a_double_click_accepts_once(page, sec, tmp_path):
    asset_id = open_photos(page, sec, tmp_path, CAR)
    guesses = [{"label": "bus", "bbox": [150, 100, 50, 50]}, {"label": "van", "bbox": [52, 42, 60, 40]}]
    guesses += [{"label": "dog", "bbox": [left, 160, 20, 20]} for left in (10, 50)]
    sec.add_predictions("model", {asset_id: [guess | {"confidence": 0.9} for guess in guesses]})
    other = page.context.new_page()
    other.goto(page.url)
    page.route("**/objects/?*", lambda route: None)  # This tab does not get to read the list when it is looked at.
    other.locator(".objects button").click()
    other.get_by_label("Label", exact=True).fill("truck")
    press(other, "Enter")
    stored(other, sec)

    drag(page, (70, 50), (80, 60))
    moved = stored(page, sec)[0]
    assert moved["label"] == "truck" and moved["bbox"] == near([50, 40, 60, 40])
    press(page, "c")
    page.keyboard.type("lorry\n")
    expect(page.locator("#unsaved")).to_contain_text("Somebody has changed the class of the “car” to “truck”")
    assert sec.count('object(label = "truck")') == 1
    page.unroute_all(behavior="ignoreErrors")
    page.reload()
    expect(page.locator("#shapes text")).to_have_text(["truck"])
    button(page, "Save mine anyway").click()
    assert stored(page, sec)[0]["label"] == "lorry"

    page.locator("#details").get_by_role("button", name="Predictions").click()
    page.locator(".objects button", has_text="bus").click()
    button(page, "Accept as a label").dblclick()
    page.locator(".objects button", has_text="van").click()
    button(page, "Accept all 2 new ones").click()
    button(page, "Replace the “lorry”").click()
    found = [(each["source"], each["label"], each["bbox"], each["confidence"]) for each in stored(page, sec)]
    assert found == [
        *(("ground_truth", guess["label"], guess["bbox"], None) for guess in (guesses[1], guesses[0], *guesses[2:])),
        *(("model", guess["label"], guess["bbox"], 0.9) for guess in guesses),
    ]


def test_a_prediction_is_corrected_only_once_it_is_chosen(page, sec, tmp_path):
    asset_id = open_photos(page, sec, tmp_path, CAR)
    sec.add_predictions("model", {asset_id: [{"label": "bus", "bbox": [150, 100, 50, 50], "confidence": 0.9}]})
    visit(page, sec, f"?asset={asset_id}")
    page.locator("#details").get_by_role("button", name="Predictions").click()
    expect(page.locator("#shapes .shape")).to_have_count(2)
    drag(page, (175, 125), (155, 105))
    press(page, "0")
    page.locator(".objects button", has_text="bus").click()
    page.locator("#class-keys button", has_text="car").click()
    expect(page.get_by_label("Label", exact=True)).to_have_value("bus")
    page.get_by_label("Label", exact=True).fill("van")
    press(page, "Enter")
    drag(page, (175, 125), (185, 135))
    guess = stored(page, sec)[1]
    assert (guess["source"], guess["label"], guess["confidence"]) == ("model", "van", 0.9)
    assert guess["bbox"] == near([160, 110, 50, 50])


def test_keys_alone_and_fingers_alone_draw_and_correct(page, sec, tmp_path):
    open_photos(page, sec, tmp_path, CAR)
    expect(button(page, "1 car")).to_be_visible()
    press(page, "n Shift+ArrowRight h h h Shift+ArrowDown Shift+ArrowDown b 1 Shift+ArrowDown")
    press(page, "Enter Shift+ArrowLeft Shift+ArrowLeft Shift+ArrowLeft Shift+ArrowUp Enter")
    assert [each["bbox"] for each in stored(page, sec)] == [[41, 30, 60, 42], [98, 72, 3, 1]]
    press(page, "Delete Escape")

    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function("() => document.querySelector('.sheet').offsetWidth < 390")
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": True, "maxTouchPoints": 2})

    def touch(*steps):
        """Put fingers down at the first step's points, move them through the others, and lift them."""
        places = [[{"x": x, "y": y} for x, y in on_screen(page, *step)] for step in steps]
        for kind, fingers in [("Start", places[0]), *(("Move", each) for each in places[1:]), ("End", [])]:
            session.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": fingers})

    button(page, "Draw a box").click()
    touch([(150, 100)], [(190, 130)], [(220, 160)])
    button(page, "Draw a polygon").click()
    for corner in TRIANGLE:
        touch([corner])
    button(page, "Finish").click()
    button(page, "Choose and move").click()
    touch([(70, 50)])
    touch([(70, 50)], [(80, 70)], [(90, 90)])
    button(page, "Paint a mask").click()
    touch([(130, 100), (170, 100)], [(110, 100), (190, 100)], [(90, 100), (210, 100)])
    assert page.locator(".sheet").bounding_box()["width"] > 700
    car, box, polygon = stored(page, sec)
    assert car["bbox"] == near([61, 70, 60, 42]) and box["bbox"] == near([150, 100, 70, 60])
    assert np.array(polygon["polygons"]) == near([TRIANGLE])


def test_a_filter_leaves_other_boxes_readable_and_a_dark_photo_can_be_brightened(page, sec, tmp_path):
    open_photos(page, sec, tmp_path, CAR, {"label": "bus", "bbox": [150, 100, 50, 50]}, count=2)
    colour = page.locator("#shapes [data-label=car]").get_attribute("color")
    sec.commit_set(sec.create_set("all", ""))
    visit(page, sec, '?q=object(label = "bus")')
    expect(page.locator(".tile .other").first).to_have_attribute("color", colour)
    open_tile(page)
    for other in (page.locator(".tile .other").first, page.locator("#shapes .other")):
        assert float(other.evaluate("shape => getComputedStyle(shape).opacity")) >= 0.8
    expect(page.locator("#shapes .other text")).to_be_visible()

    def get_shade():
        page.locator(".sheet img").evaluate("image => image.decode()")
        [(x, y)] = on_screen(page, (20, 150))
        return pixels_of(page, {"x": x, "y": y, "width": 4, "height": 4}).getpixel((1, 1))[0]

    page.get_by_label("Brightness and contrast").click()
    page.get_by_role("slider", name="Brightness").fill("2")
    assert get_shade() == pytest.approx(80, abs=6)
    page.get_by_role("slider", name="Contrast").fill("1")
    button(page, "Next asset").click()
    expect(page.locator("#viewer-title")).to_have_text("1.jpg")
    assert get_shade() == pytest.approx(32, abs=12)


@pytest.mark.long
def test_a_shape_drawn_on_a_video_belongs_to_the_frame_that_shows(page, sec, tmp_path):
    sec.add_source(tmp_path)
    sec.add_assets(
        [{"uri": write_video(tmp_path / "a.webm"), "annotations": [{"label": "a", "bbox": [1, 1, 5, 5], "frame": 7}]}]
    )
    visit(page, sec)
    open_tile(page)
    page.wait_for_function("() => document.querySelector('video').readyState >= 2")
    page.locator(".objects button").click()
    [chosen] = [(each["asset_id"], each["annotation"]["id"]) for each in sec.search_objects()]
    expect(page.locator("#shapes .shape")).to_be_visible()
    details = page.request.get("{}assets/{}/objects/{}/".format(page.url.partition("?")[0], *chosen)).text()
    assert "Box from ground_truth" in details and "Similar objects" not in details  # Only images' objects get vectors.
    press(page, "b")
    drag(page, (150, 100), (200, 150))
    page.keyboard.type("b\n")
    assert [each["attributes"] for each in stored(page, sec)] == [{"frame": 7}] * 2
    press(page, ".")
    expect(page.locator("#shapes .shape:visible, #guides .handle:visible")).to_have_count(0)
