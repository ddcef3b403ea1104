// Draws a point cloud in perspective, coloured by height. It needs no WebGL: a few hundred thousand points take milliseconds.
import { emit } from "../../core/events.js";
import { request } from "../../core/requests.js";
import { showStageMessage, watchGestures, watchSize } from "../../core/gestures.js";

const HEIGHT_COLOURS = [[79, 102, 220], [33, 165, 170], [122, 209, 81], [253, 231, 37]];
// These pairs of corners make a cuboid's edges. The last two draw a cross on its front.
const EDGES = ["01", "23", "45", "67", "02", "13", "46", "57", "04", "15", "26", "37", "17", "35"];

export async function fetchFloats(address, signal) {
  return new Float32Array(await (await request(address, { signal })).arrayBuffer());
}

/** Loads the points that the canvas names. Without an address there, it waits for `showPoints`. */
export function showCloud(stage, lifetime) {
  const [frame, canvas] = [stage.querySelector(".window"), stage.querySelector("canvas")];
  const span = Number(canvas.dataset.span);
  let points = new Float32Array();
  let [colours, ground, cuboids, camera, origin, scheduled] = [[], 0, [], null, null, 0];

  function reset() {
    camera = { yaw: 0.5, pitch: 0.6, distance: span * 0.95, target: [0, 0, ground], ...JSON.parse(canvas.dataset.camera ?? "{}") };
    redraw();
  }

  function redraw() {
    scheduled ||= requestAnimationFrame(() => {
      scheduled = 0;
      if (lifetime.aborted || !frame.clientWidth) return;
      const lens = projection(camera, frame.clientWidth, frame.clientHeight);
      drawPoints(canvas, points, colours, lens);
      for (const cuboid of cuboids) drawCuboid(cuboid, lens);
    });
  }

  function readShapes() {
    cuboids = [...stage.querySelectorAll("[data-corners]")].map((path) => ({ path, corners: JSON.parse(path.dataset.corners) }));
    redraw();
  }

  function zoom(factor) {
    camera.distance = Math.max(span / 2_000, Math.min(camera.distance / factor, span * 20));
    redraw();
  }

  function drag(dx, dy, isMoving) {
    const { right, up, focus } = projection(camera, frame.clientWidth, frame.clientHeight);
    if (isMoving) {
      camera.target = camera.target.map((place, axis) => place + ((dy * up[axis] - dx * right[axis]) * camera.distance) / focus);
    } else {
      camera.yaw += dx / 200;
      camera.pitch = Math.max(-Math.PI / 2, Math.min(camera.pitch + dy / 200, Math.PI / 2));
    }
    redraw();
  }

  /** Shows points that are measured from `from`. Those of a later sweep are seen from the same place as the earlier ones. */
  function showPoints(loaded, from = [0, 0, 0]) {
    points = loaded;
    [colours, ground] = heightColours(points);
    showStageMessage(stage, points.length ? "" : "It has no finite points.");
    if (origin) camera.target = camera.target.map((place, axis) => place + origin[axis] - from[axis]);
    else reset();
    origin = from;
    readShapes();
  }

  async function load() {
    showStageMessage(stage, "Loading the points…");
    showPoints(await fetchFloats(canvas.dataset.points, lifetime));
  }

  watchGestures(frame, { drag, zoom, tap: (target) => emit("shape-tapped", target) });
  frame.addEventListener("contextmenu", (event) => event.preventDefault());
  watchSize(frame, lifetime, redraw);
  reset();
  readShapes();
  if (canvas.dataset.points) load().catch((error) => showStageMessage(stage, error.message, true));
  return { readShapes, showPoints, zoom: (direction) => (direction ? zoom(1.4 ** direction) : reset()) };
}

function projection({ yaw, pitch, distance, target }, width, height) {
  const [sinYaw, cosYaw, sin, cos] = [Math.sin(yaw), Math.cos(yaw), Math.sin(pitch), Math.cos(pitch)];
  const ahead = [sinYaw * cos, cosYaw * cos, -sin];
  const eye = target.map((place, axis) => place - ahead[axis] * distance);
  const [right, up] = [[cosYaw, -sinYaw, 0], [sinYaw * sin, cosYaw * sin, cos]];
  return { eye, right, up, ahead, width, height, focus: Math.min(width, height * 1.2), nearest: distance / 1_000 };
}

/** Returns 256 colours that run through these, each as a pixel of an `ImageData`. */
export function colourScale(stops) {
  return Uint32Array.from({ length: 256 }, (_, step) => {
    const place = (step / 256) * (stops.length - 1);
    const [from, to] = stops.slice(Math.floor(place));
    const [red, green, blue] = from.map((value, channel) => value + (to[channel] - value) * (place % 1));
    return (255 << 24) | (blue << 16) | (green << 8) | red;
  });
}

function heightColours(points) {
  const heights = points.filter((_, place) => place % 3 === 2);
  const sorted = heights.toSorted();
  const [low, middle, high] = [0.02, 0.5, 0.98].map((share) => sorted[Math.floor(share * sorted.length)] ?? 0);
  const scale = colourScale(HEIGHT_COLOURS);
  const stepOf = (height) => Math.max(0, Math.min(255, Math.floor(((height - low) / (high - low || 1)) * 256)));
  return [Uint32Array.from(heights, (height) => scale[stepOf(height)]), middle];
}

function drawPoints(canvas, points, colours, { eye, right, up, ahead, width, height, focus, nearest }) {
  Object.assign(canvas, { width, height });
  const picture = new ImageData(width, height);
  const [pixels, nearness] = [new Uint32Array(picture.data.buffer), new Float32Array(width * height)];
  const side = colours.length < 5_000 ? 3 : colours.length < width * height / 8 ? 2 : 1;
  for (let number = 0; number < colours.length; number++) {
    const x = points[3 * number] - eye[0];
    const y = points[3 * number + 1] - eye[1];
    const z = points[3 * number + 2] - eye[2];
    const depth = x * ahead[0] + y * ahead[1] + z * ahead[2];
    const scale = focus / depth;
    const column = Math.round((width - side) / 2 + (x * right[0] + y * right[1]) * scale);
    const row = Math.round((height - side) / 2 - (x * up[0] + y * up[1] + z * up[2]) * scale);
    if (!(depth > nearest && column >= 0 && row >= 0 && column <= width - side && row <= height - side)) continue;
    for (let dot = 0; dot < side * side; dot++) {
      const pixel = (row + Math.floor(dot / side)) * width + column + (dot % side);
      if (scale <= nearness[pixel]) continue;
      nearness[pixel] = scale;
      pixels[pixel] = colours[number];
    }
  }
  canvas.getContext("2d").putImageData(picture, 0, 0);
}

function drawCuboid({ path, corners }, { eye, right, up, ahead, width, height, focus, nearest }) {
  const places = corners.map((corner) => {
    const along = (direction) => corner.reduce((sum, place, axis) => sum + (place - eye[axis]) * direction[axis], 0);
    const depth = along(ahead);
    return depth > nearest && [width / 2 + (along(right) * focus) / depth, height / 2 - (along(up) * focus) / depth];
  });
  const seen = EDGES.map((edge) => [...edge].map((corner) => places[corner])).filter((ends) => ends.every(Boolean));
  path.setAttribute("d", seen.map(([from, to]) => `M${from}L${to}`).join(""));
  const [x, y] = places.filter(Boolean).sort((a, b) => a[1] - b[1])[0] ?? [-1e4, -1e4];
  path.nextElementSibling.setAttribute("x", x);
  path.nextElementSibling.setAttribute("y", y);
}
