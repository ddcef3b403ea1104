// Shows each sensor in a panel. A panel outlasts its frame, so that its zoom and its viewpoint stay while the drive plays.
import { address } from "../browse/grid/address.js";
import { colourScale, fetchFloats, showCloud } from "../browse/viewer/cloud.js";
import { showFlat } from "../browse/viewer/flat.js";
import { showStageMessage, watchSize } from "../core/gestures.js";
import { request } from "../core/requests.js";

// drive.css has the same colours in its legend. They stand for 1 to 100 metres, on a logarithmic scale.
const DISTANCE_COLOURS = colourScale([[255, 59, 48], [255, 214, 10], [52, 232, 110], [34, 211, 238], [110, 110, 255]]);
const MAX_CANVAS_SIDE = 2_048;
const [CAPTION, GAP, CAMERAS_SHARE] = [28, 6, 0.62];
const [area, cameras, clouds] = ["sensors", "cameras", "clouds"].map((id) => document.getElementById(id));
const panels = new Map();

/** Fetches what a sensor's figure will show. A failure becomes its message, so that the other sensors still show. */
export async function loadFigure(figure, signal) {
  const { kind, points } = figure.dataset;
  const image = figure.querySelector("img");
  const loaded = { figure, points: new Float32Array(), failure: "" };
  const wantsPoints = points && (kind === "cloud" || !address().has("off", "points"));
  const explain = () => request(image.src, { signal }).then(() => Promise.reject(new Error("The browser cannot show this image.")));
  const note = (error) => (loaded.failure ||= error.message);
  const noteLackOfPoints = ({ message }) => {
    Object.assign(figure.querySelector("figcaption .quiet"), { textContent: "The points did not load", title: message });
  };
  await Promise.all([
    image?.decode().catch(explain).catch(note),
    wantsPoints && fetchFloats(points, signal).then((floats) => (loaded.points = floats), kind === "cloud" ? note : noteLackOfPoints),
  ]);
  signal.throwIfAborted();
  return loaded;
}

export function showPanels(frame) {
  const names = frame.map(({ figure }) => figure.dataset.sensor);
  for (const [name, panel] of panels) if (!names.includes(name)) removePanel(name, panel);
  for (const loaded of frame) showPanel(loaded);
  for (const holder of [cameras, clouds]) {
    const wanted = names.map((name) => panels.get(name).figure).filter(({ dataset }) => (dataset.kind === "cloud") === (holder === clouds));
    if (wanted.some((figure, place) => holder.children[place] !== figure)) holder.replaceChildren(...wanted);
  }
  arrange();
}

function removePanel(name, { figure, controller }) {
  controller.abort();
  figure.remove();
  panels.delete(name);
}

/** Returns what a panel is built for. It is empty if the figure has nothing to show. */
function shapeOf(figure) {
  const sheet = figure.querySelector(".sheet");
  return sheet ? `${sheet.dataset.width}/${sheet.dataset.height}` : figure.dataset.center ? "cloud" : "";
}

function showPanel({ figure, points, failure }) {
  const [name, shape] = [figure.dataset.sensor, shapeOf(figure)];
  const message = failure || figure.querySelector("[data-stage-message]").textContent;
  let panel = panels.get(name);
  if (panel && shape && shape !== panel.shape) removePanel(name, panel);
  if (!panels.has(name)) panels.set(name, (panel = buildPanel(figure, shape)));
  else updateFigure(panel.figure, figure);
  panel.figure.classList.toggle("is-empty", Boolean(message));
  if (!message) panel.show(points, JSON.parse(figure.dataset.center ?? "null"));
  if (message || shape !== "cloud") showStageMessage(panel.figure, message, Boolean(failure));
}

function buildPanel(figure, shape) {
  const panel = { figure, shape, controller: new AbortController(), show() {} };
  const lifetime = panel.controller.signal;
  if (shape === "cloud") panel.show = showCloud(figure, lifetime).showPoints;
  else if (shape) {
    const sheet = figure.querySelector(".sheet");
    let shown = new Float32Array();
    figure.style.setProperty("--ratio", shape);
    showFlat(figure, lifetime, 0);
    watchSize(sheet, lifetime, () => drawPoints(sheet, shown));
    panel.show = (points) => drawPoints(sheet, (shown = points));
  }
  return panel;
}

/** Changes only what differs between frames, so that a control keeps the focus. */
function updateFigure(figure, fresh) {
  const [link, freshLink] = [figure, fresh].map((each) => each.querySelector("figcaption a"));
  Object.assign(link, { href: freshLink.href, hidden: freshLink.hidden });
  figure.querySelector("figcaption .quiet").replaceWith(fresh.querySelector("figcaption .quiet"));
  figure.querySelector(".overlay")?.replaceChildren(...(fresh.querySelector(".overlay")?.children ?? []));
  const image = fresh.querySelector("img");
  if (image) figure.querySelector("img").replaceWith(image);
}

/** Draws triples of x, y and distance over a picture. */
function drawPoints(sheet, points) {
  const canvas = sheet.querySelector("canvas");
  const size = [sheet.dataset.width, sheet.dataset.height].map(Number);
  const scale = Math.min((sheet.clientWidth * devicePixelRatio) / size[0], MAX_CANVAS_SIDE / Math.max(...size));
  const [width, height] = size.map((length) => Math.max(1, Math.round(length * scale)));
  const picture = new ImageData(width, height);
  const pixels = new Uint32Array(picture.data.buffer);
  // Dots grow as long as they leave most of the picture free.
  const largest = Math.round((sheet.clientWidth > 800 ? 3 : 2) * devicePixelRatio);
  const side = Math.max(1, Math.min(largest, Math.floor(Math.sqrt((width * height) / points.length / 1.5))));
  for (let at = 0; at < points.length; at += 3) {
    const left = Math.round((points[at] * width) / size[0] - side / 2);
    const top = Math.round((points[at + 1] * height) / size[1] - side / 2);
    const colour = DISTANCE_COLOURS[Math.max(0, Math.min(255, Math.floor(Math.log10(points[at + 2]) * 128)))];
    for (let row = Math.max(top, 0); row < Math.min(top + side, height); row++) {
      pixels.fill(colour, row * width + Math.max(left, 0), row * width + Math.min(left + side, width));
    }
  }
  Object.assign(canvas, { width, height }).getContext("2d").putImageData(picture, 0, 0);
}

/** Puts the cameras above or beside the clouds, in the number of columns that makes their pictures largest. */
export function arrange() {
  const enlarged = panels.get(address().get("enlarged"));
  for (const panel of panels.values()) {
    panel.figure.hidden = Boolean(enlarged) && panel !== enlarged;
    panel.figure.querySelector("[data-enlarges]").ariaPressed = panel === enlarged;
  }
  const [count, cloudCount] = [cameras, clouds].map((holder) => holder.querySelectorAll(".sensor:not([hidden])").length);
  [cameras.hidden, clouds.hidden] = [!count, !cloudCount];
  const sheets = [...cameras.querySelectorAll(".sensor:not([hidden]) .sheet")];
  const ratio = sheets.length ? Math.min(...sheets.map(({ dataset }) => dataset.width / dataset.height)) : 16 / 9;
  const share = cloudCount ? CAMERAS_SHARE : 1;
  let best = { width: 0, columns: 1, rows: 1 };
  for (const isBeside of [false, true]) {
    const [width, height] = [area.clientWidth * (isBeside ? share : 1), area.clientHeight * (isBeside ? 1 : share)];
    for (let columns = 1; columns <= count; columns++) {
      const rows = Math.ceil(count / columns);
      const fitting = Math.min((width + GAP) / columns - GAP, ((height + GAP) / rows - GAP - CAPTION) * ratio);
      // Empty cells look untidy, so a layout that has some must be clearly larger.
      const score = fitting * (columns * rows > count ? 0.85 : 1);
      if (score > (best.score ?? 0)) best = { score, width: fitting, columns, rows, isBeside };
    }
  }
  const { width, columns, rows, isBeside } = best;
  const length = isBeside ? columns * (width + GAP) - GAP : rows * (width / ratio + CAPTION + GAP) - GAP;
  area.dataset.layout = count && cloudCount ? (isBeside ? "beside" : "above") : "";
  area.style.setProperty("--cameras", `${Math.floor(length)}px`);
  cameras.style.setProperty("--columns", columns);
  clouds.style.setProperty("--columns", isBeside ? Math.ceil(cloudCount / 3) : Math.min(cloudCount, count ? 4 : 3));
}

new ResizeObserver(() => requestAnimationFrame(arrange)).observe(area);
