"""The grid of frames and the viewer of all sensors, in Chromium, on the generated drive."""

import io
import json
import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from scipy.spatial import ConvexHull, KDTree

from scenebox_web.demo.drive import LIDAR
from scenebox_web.demo.nuscenes import write_nuscenes
from tests.support.drives import get_drive
from tests.support.images import write_image
from tests.support.pages import button, expect_count, finish_job, pick, visit

SIZE = (160, 96)
# The places are taken from the screen, and given in the pixels of the picture as it is shown.
READ_CAMERA = """(sheet, [width, height]) => {
    const box = sheet.querySelector("img").getBoundingClientRect();
    const toPicture = ({x, y}) => [(x - box.x) / box.width * width, (y - box.y) / box.height * height];
    const trace = path => Array.from({length: 600}, (_, n) =>
        toPicture(path.getPointAtLength(path.getTotalLength() * n / 599).matrixTransform(path.getScreenCTM())));
    const canvas = sheet.querySelector("canvas"), area = canvas.getBoundingClientRect(), dots = [];
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.forEach((value, n) => {
        if (n % 4 < 3 || !value) return;
        const [column, row] = [(n >> 2) % canvas.width + 0.5, Math.floor((n >> 2) / canvas.width) + 0.5];
        const [x, y] = [area.x + column / canvas.width * area.width, area.y + row / canvas.height * area.height];
        dots.push(toPicture({x, y}));
    });
    return JSON.stringify({dots, outlines: [...sheet.querySelectorAll(".projected .edge")].map(trace)});
}"""


@pytest.fixture(scope="module")
def drive():
    return get_drive()


@pytest.fixture(scope="module")
def sec(server, drive, tmp_path_factory):
    """Index the drive. Its step 3 is then deleted, and the back camera's picture at step 1."""
    client = server.new_project("seen-drive")
    client.index(write_nuscenes(tmp_path_factory.mktemp("drive"), drive, categories={}))
    client.delete_assets(query='asset.step = 3 or (asset.step = 1 and asset.sensor = "CAM_BACK")')
    return client


def expect_step(page, step):
    expect(page.locator("#frame-step")).to_have_text(re.compile(rf"Step {step}\b"))
    expect(page).to_have_url(re.compile(rf"step={step}\b"))


def sensor(page, name):
    return page.locator(f'.sensor[data-sensor="{name}"]')


def take_picture(page, name):
    return Image.open(io.BytesIO(sensor(page, name).locator(".sheet").screenshot())).convert("RGB")


def project_sweep(drive, frame, camera):
    """Return where the generator's own matrices put the points in a camera's picture."""
    world_from_lidar, world_from_camera = (
        drive.world_from_ego(frame.timestamps[name]) @ drive.sensors[name].ego_from_sensor for name in (LIDAR, camera)
    )
    matrix = np.linalg.inv(world_from_camera) @ world_from_lidar
    points = (frame.points[:, :3] @ matrix[:3, :3].T + matrix[:3, 3]) @ drive.sensors[camera].intrinsics.T
    pixels = points[points[:, 2] > 0, :2] / points[points[:, 2] > 0, 2:] + 0.5
    return pixels[((pixels > 0) & (pixels < SIZE)).all(axis=1)]


def check_projection(page, drive, step, camera):
    """Check a camera's dots and outlines, and return how many objects fill most of their outline."""
    frame, sheet = drive.frames[step], sensor(page, camera).locator(".sheet")
    shown = json.loads(sheet.evaluate(READ_CAMERA, list(SIZE)))
    dots, points = np.array(shown["dots"]), project_sweep(drive, frame, camera)
    assert KDTree(points).query(dots)[0].max() < 1
    assert KDTree(dots).query(points)[0].max() < 0.5
    hulls, filled = [ConvexHull(outline) for outline in shown["outlines"]], 0
    for track in frame.objects:
        pixels = np.argwhere(frame.pixel_owners[camera] == track.track)[:, ::-1] + 0.5
        if len(pixels) > 20 and ((pixels > 1) & (pixels < np.subtract(SIZE, 1))).all():
            around = [hull for hull in hulls if (pixels @ hull.equations[:, :2].T + hull.equations[:, 2]).max() < 1]
            assert around, (camera, track.track)
            filled += len(pixels) > 0.6 * min(hull.volume for hull in around)
    return filled


def test_cuboids_and_points_lie_on_the_drawn_pixels_while_a_track_is_followed(page, sec, drive):
    visit(page, sec, f"drive/?sequence={drive.name}&step=1")
    expect(sensor(page, "CAM_BACK")).to_contain_text("Not in this frame")
    sensor(page, "CAM_FRONT").locator(".target").last.click()
    expect(page.locator("#following")).to_contain_text("Following")
    for name in ("CAM_FRONT", LIDAR):
        expect(sensor(page, name).locator(".chosen")).to_have_count(1)
    expect(page.locator("[data-lane=track]")).to_contain_text("in 5")
    page.keyboard.press("]")
    expect_step(page, 2)
    page.keyboard.press("ArrowRight")
    expect_step(page, 4)
    expect(page.locator("#frame-step")).to_contain_text("after a gap of 1")
    expect(page.locator("#frame-clock")).to_have_attribute("title", f"{drive.frames[4].timestamps[LIDAR]} ns")
    expect(sensor(page, LIDAR).locator(".chosen")).to_have_count(1)
    assert sum(check_projection(page, drive, 4, camera) for camera in drive.frames[4].pictures) >= 3

    page.keyboard.press("c")
    page.keyboard.press("p")
    bare = np.asarray(take_picture(page, "CAM_FRONT").resize(SIZE, Image.Resampling.BOX), int)
    errors = [np.abs(bare - frame.pictures["CAM_FRONT"]).mean() for frame in drive.frames]
    assert np.argmin(errors) == 4
    expect(page.locator(".projected:visible, .sheet canvas:visible")).to_have_count(0)
    button(page, "Play").click()
    expect_step(page, 5)
    expect(button(page, "Play")).to_have_attribute("aria-pressed", "false")


@pytest.mark.long
def test_from_the_grid_to_a_frame_to_the_editor_and_back(page, sec):
    visit(page, sec)
    expect_count(page, 19)
    button(page, "Frames").click()
    expect(page.locator("#count")).to_have_text("5 frames")
    pick(page, 0, 1)
    page.get_by_role("combobox", name="Sensor").select_option("CAM_BACK")
    expect(page.locator("#frames-bar")).to_contain_text("1 frame lacks CAM_BACK")
    expect(page.locator(".tile.selected")).to_have_count(2)
    expect(page.locator("#selection-summary")).to_contain_text("2 frames selected with every sensor")
    button(page, "Tag").click()
    expect(page.get_by_role("dialog")).to_contain_text("Tag 7 assets")
    page.keyboard.type("seen\n")
    finish_job(page)
    expect(page.locator(".tile .tags")).to_have_count(2)
    assert sec.count('asset.tags = "seen"') == 7
    page.locator(".tile").nth(2).click()
    expect_step(page, 2)
    page.get_by_role("link", name="Open CAM_FRONT in the viewer").click()
    expect(page.locator("#toolbar")).to_be_visible()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#viewer-place")).to_have_text("No. 4")
    page.get_by_role("link", name="All sensors").click()
    expect_step(page, 4)


@pytest.mark.long
def test_a_version_shows_the_drive_as_it_was_frozen(page, sec, drive):
    version = sec.commit_set(sec.create_set("early", "asset.step < 3"))
    [gone] = [asset["id"] for asset in sec.search(f'asset.step = 2 and asset.sensor = "{LIDAR}"')]
    sec.delete_assets(ids=[gone])
    try:
        visit(page, sec, f"?version={version}&mode=sequences")
        expect(page.locator(".tile")).to_contain_text("3 frames · 4 sensors")
        page.locator(".tile").click()
        expect_step(page, 0)
        page.keyboard.press("End")
        expect_step(page, 2)
        assert check_projection(page, drive, 2, "CAM_FRONT")
        page.locator(".objects button").first.click()
        expect(page.locator("[data-lane=track]")).to_contain_text("in 3")
    finally:
        sec.restore_assets([gone])


@pytest.mark.long
def test_cameras_and_depth_play_without_a_calibration(page, server, tmp_path):
    sec, millimetres = server.new_project("seen-cameras"), np.arange(768, dtype=np.uint16).reshape(24, 32)
    (tmp_path / "run/depth").mkdir(parents=True)
    for step in range(3):
        write_image(tmp_path / f"run/colour/{step}.jpg", step)
        Image.fromarray(millimetres * (5 + step)).save(tmp_path / f"run/depth/{step}.png")
    sec.index(tmp_path, sensors="{sequence}/{sensor}/{step}.*")
    visit(page, sec, "drive/?sequence=run")
    expect(page.locator("#frame-notes")).to_contain_text("Nothing is projected")
    page.keyboard.press(" ")
    expect_step(page, 2)
    assert np.ptp(np.asarray(take_picture(page, "depth"))) > 128
    button(page, "Enlarge depth").click()
    expect(sensor(page, "colour")).to_be_hidden()
