import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from playwright.sync_api import expect

from scenebox.geometry import encode_mask
from tests.support.images import write_image
from tests.support.media import frame_number, write_video
from tests.support.pages import add_scenes, button, open_tile, pixels_of, visit
from tests.support.waiting import wait_until

BOX = [30, 10, 100, 40]


def one_asset(page, sec, path, annotations=(), metadata=None):
    sec.add_source(path.parent)
    sec.add_assets([{"uri": path, "annotations": list(annotations), "metadata": metadata}])
    visit(page, sec)
    open_tile(page)


def stored(sec):
    return next(sec.search())


def in_image_pixels(page, locator, width):
    box, image = locator.evaluate("e => e.getBoundingClientRect().toJSON()"), page.locator(".sheet").bounding_box()
    scale = width / image["width"]
    lengths = [box["x"] - image["x"], box["y"] - image["y"], box["width"], box["height"]]
    return [round(length * scale) for length in lengths]


def assert_white_inside_and_black_around(page, shape):
    box = shape.evaluate("e => e.getBoundingClientRect().toJSON()")
    assert pixels_of(page, box, inset=box["height"] / 8).convert("L").getextrema()[0] > 200
    around = np.asarray(pixels_of(page, box, inset=-box["height"] / 6).convert("L"))
    assert max(around[:, 0].max(), around[:, -1].max(), around[-1].max()) < 60


@pytest.mark.long
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_boxes_lie_on_their_pixels_in_every_orientation(page, sec, tmp_path, suffix):
    upright = Image.new("RGB", (300, 100), "black")
    ImageDraw.Draw(upright).rectangle((30, 10, 129, 49), "white")
    sec.add_source(tmp_path)
    for orientation in range(1, 9):
        undo = upright.copy()
        undo.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
        exif = Image.Exif()
        exif[0x0112] = orientation
        ImageOps.exif_transpose(undo).save(tmp_path / f"{orientation}.{suffix}", exif=exif)
    sec.add_assets({"uri": path, "annotations": [{"label": "a", "bbox": BOX}]} for path in sorted(tmp_path.iterdir()))
    page.set_viewport_size({"width": 1280, "height": 900})
    for mode in ("objects", ""):
        visit(page, sec, f"?mode={mode}")
        page.wait_for_function("() => [...document.querySelectorAll('.tile img')].every(image => image.naturalWidth)")
        assert page.locator(".picture path").count() == 8
        for shape in page.locator(".picture path").all():
            assert_white_inside_and_black_around(page, shape)
    open_tile(page)
    for orientation in range(1, 9):
        expect(page.locator("#viewer-title")).to_have_text(f"{orientation}.{suffix}")
        page.locator(".sheet img").evaluate("image => image.decode()")
        assert_white_inside_and_black_around(page, page.locator("#shapes path"))
        page.keyboard.press("ArrowRight")


def test_every_type_is_drawn_in_its_place_also_after_zooming_and_panning(page, sec, tmp_path):
    mask = np.zeros((120, 160), bool)
    mask[70:110, 100:150] = True
    Image.new("RGB", (160, 120)).save(tmp_path / "a.png")
    annotations = [
        {"label": "a", "bbox": [5, 10, 20, 30]},
        {"label": "b", "polygons": [[[40, 10], [70, 15], [50, 40]]]},
        {"label": "c", "points": [[10, 60], [30, 70], [50, 65]]},
        {"label": "d", "keypoints": [[90, 10, 2], [120, 30, 1], [0, 0, 0]]},
        {"label": "e", "mask": encode_mask(mask)},
        {"label": "outdoors"},
    ]
    page.set_viewport_size({"width": 1040, "height": 720})  # What is narrower than the window stays centred.
    one_asset(page, sec, tmp_path / "a.png", annotations)
    expect(page.locator(".objects button")).to_contain_text(
        ["box", "polygon", "polyline", "keypoints", "mask", "outdoors"]
    )
    inside = page.locator("#shapes .mask path").bounding_box()
    assert pixels_of(page, inside, inset=12).convert("L").getextrema()[0] > 20
    assert pixels_of(page, inside | {"x": inside["x"] - inside["width"]}, inset=25).convert("L").getextrema()[1] == 0

    places = {
        "box": [5, 10, 20, 30],
        "polygon": [40, 10, 30, 30],
        "polyline": [10, 60, 40, 10],
        "keypoints": [90, 10, 30, 20],
    }
    fitted = page.locator(".sheet").bounding_box()
    page.mouse.move(300, 300)
    for _ in range(3):
        page.mouse.wheel(0, -120)
    page.wait_for_function(f"() => document.querySelector('.sheet').offsetWidth > {2 * fitted['width']}")
    zoomed = page.locator(".sheet").bounding_box()
    assert (300 - zoomed["x"]) / zoomed["width"] == pytest.approx((300 - fitted["x"]) / fitted["width"], abs=0.01)
    page.mouse.down()
    page.mouse.move(200, 250, steps=3)
    page.mouse.up()
    assert page.locator(".sheet").bounding_box()["x"] == pytest.approx(zoomed["x"] - 100, abs=1)
    assert {kind: in_image_pixels(page, page.locator(f"#shapes .{kind} path"), 160) for kind in places} == places
    page.keyboard.press("0")
    assert page.locator(".sheet").bounding_box() == fitted


def test_labels_sources_and_doubtful_annotations_can_be_hidden(page, sec, tmp_path):
    guesses = [{"label": "cat", "bbox": [9, 2, 5, 5], "source": "model", "confidence": c} for c in (0.3, 0.9)]
    one_asset(page, sec, write_image(tmp_path / "a.jpg"), [{"label": "dog", "bbox": [1, 1, 5, 5]}, *guesses])
    shown = page.locator("#shapes .shape:visible text")
    page.get_by_role("slider", name="Confidence").fill("0.5")
    expect(shown).to_have_text(["dog", "cat 0.90"])
    button(page, "dog 1").click()
    expect(shown).to_have_text(["cat 0.90"])
    page.reload()
    expect(shown).to_have_text(["cat 0.90"])
    button(page, "dog 1").click()
    button(page, "model 2").click()
    expect(shown).to_have_text(["dog"])
    expect(page.locator(".objects button:visible")).to_have_count(1)


def test_tags_and_metadata_are_edited(page, sec, tmp_path):
    metadata = {"camera": {"lens": "wide", "serial": "007"}, "big": 2**70, "old": True}
    one_asset(page, sec, write_image(tmp_path / "a.jpg"), metadata=metadata)
    page.get_by_label("Add a tag").fill("blurry, needs  review")
    page.keyboard.press("Enter")
    button(page, "Remove the tag blurry").click()
    expect(page.locator(".chip")).to_have_text(["needs review"])
    button(page, "Edit camera.serial: 007").click()
    page.keyboard.type("12\n")
    expect(button(page, "Edit camera.serial: 12")).to_be_visible()
    button(page, "Edit old: true").click()
    button(page, "Remove").click()
    expect(button(page, "Edit old: true")).to_have_count(0)
    page.locator("#details").get_by_role("button", name="Add a field").click()
    page.keyboard.type("asset.width")
    page.get_by_role("textbox", name="Value").press_sequentially("1.5\n")
    expect(page.locator("#field-form")).to_contain_text("SceneBox's own")
    page.get_by_label("Field", exact=True).fill("speed")
    button(page, "Save").click()
    expect(button(page, "Edit speed: 1.5")).to_be_visible()
    found = stored(sec)["metadata"]
    assert found.pop("asset")["tags"] == ["needs review"]
    assert found == {"camera": {"lens": "wide", "serial": "12"}, "big": 2**70, "speed": 1.5}
    page.keyboard.press("Escape")
    expect(page.locator(".tile .tags")).to_have_text("needs review")


@pytest.mark.parametrize("name", ["plays as it is.webm", "needs converting.avi"])
def test_a_video_plays_and_seeks_with_the_boxes_of_its_frames(page, sec, tmp_path, name):
    boxes = [{"label": f"at {frame}", "bbox": [1, 30, 8, 8], "frame": frame} for frame in (0, 15)]
    one_asset(page, sec, write_video(tmp_path / name), boxes)
    video, shown = page.locator("video"), page.locator("#shapes .shape:visible text")
    page.wait_for_function("() => document.querySelector('video').readyState >= 2")
    expect(shown).to_have_text(["at 0"])
    page.get_by_role("slider", name="Frame").fill("15")
    expect(shown).to_have_text(["at 15"])
    middle = video.bounding_box()
    wait_until(lambda: frame_number(pixels_of(page, middle, inset=200)) == 15, "the frame", 10)
    page.keyboard.press(".")
    expect(shown).to_have_count(0)
    button(page, "Play").click()
    page.wait_for_function("() => document.querySelector('video').ended")


def test_a_point_cloud_turns_with_its_cuboids(page, sec, tmp_path):
    """Far from the origin, as on a map. The only points lie inside the cuboid, but for the scene's four corners."""
    cluster = np.random.default_rng(0).uniform(-1, 1, (3_000, 3)) * (4, 1, 1) + (10, 5, 0)
    corners = np.repeat([[x, y, 0] for x in (-20, 20) for y in (-20, 20)], 20, axis=0)
    points = np.concatenate([cluster, corners]) + np.array([600_000, 5_000_000, 0])
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(points)}\n"
    header += "".join(f"property double {axis}\n" for axis in "xyz") + "end_header\n"
    (tmp_path / "a.ply").write_bytes(header.encode() + points.astype("<f8").tobytes())
    cuboid = {"center": [600_010, 5_000_005, 0], "size": [2, 8, 2], "rotation": [0, 0, np.pi / 2]}
    one_asset(page, sec, tmp_path / "a.ply", [{"label": "car", "cuboid": cuboid}])
    expect(page.locator("[data-stage-message]")).to_be_hidden()
    share_inside = """() => {
        const canvas = document.querySelector("canvas"), pen = canvas.getContext("2d");
        const {x, y, width, height} = document.querySelector(".cuboid .edge[data-corners]").getBBox();
        const count = (...area) => pen.getImageData(...area).data.filter((v, n) => n % 4 == 3 && v).length;
        return width && count(x - 2, y - 2, width + 5, height + 5) / count(0, 0, canvas.width, canvas.height) > 0.95;
    }"""
    page.wait_for_function(share_inside)
    outline = page.locator("#shapes .edge")
    before = outline.get_attribute("d")
    page.mouse.move(100, 200)
    page.mouse.down()
    page.mouse.move(400, 260, steps=3)
    page.mouse.up()
    expect(outline).not_to_have_attribute("d", before)
    assert page.evaluate(share_inside)


@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
def test_a_deep_image_shows_its_whole_range(page, sec, tmp_path, name):
    Image.fromarray(np.tile(np.linspace(0, 4_095, 256).astype(np.uint16), (128, 1))).save(tmp_path / name)
    one_asset(page, sec, tmp_path / name)
    page.locator(".sheet img").evaluate("image => image.decode()")
    row = np.asarray(pixels_of(page, page.locator(".sheet").bounding_box(), inset=2).convert("L"))[10]
    assert [row[0], row[len(row) // 2], row[-1]] == pytest.approx([0, 128, 255], abs=4)


def test_an_original_that_has_changed_is_not_shown_under_the_old_boxes(page, sec, tmp_path, faults):
    add_scenes(sec, tmp_path, 1)
    visit(page, sec)
    page.wait_for_function("() => document.querySelector('.tile img').naturalWidth > 0")
    write_image(tmp_path / "0000.jpg", seed=99)
    open_tile(page)
    expect(page.locator("#stage")).to_contain_text("has changed since it was indexed")
    expect(page.locator("#shapes")).to_be_hidden()
    assert "409" in faults.pop()
