// Draws the map of embeddings, shows the picture under the pointer, and narrows the grid to a lasso.
// Map coordinates run from 0 to 1. Screen coordinates are CSS pixels from the canvas's top left corner.
import { loadPanel } from "../browse/grid/panel.js";
import { navigate } from "../browse/grid/results.js";
import { openTile } from "../browse/viewer/viewer.js";
import { watchGestures } from "../core/gestures.js";
import { showToast } from "../core/messages.js";
import { request } from "../core/requests.js";

const MAX_CORNERS = 400;
const HOVER_PIXELS = 10;
const MARGIN_PIXELS = 16;
const MIN_SCALE = 100;
const MAX_SCALE = 200_000;
const FADED_ALPHA = 0.22;
// The legend's entries take turns as a circle, a triangle, a square and a diamond, since some colours are close.
const MARKERS = [
  null,
  [[0, -1.3], [1.2, 0.9], [-1.2, 0.9]],
  [[-0.9, -0.9], [0.9, -0.9], [0.9, 0.9], [-0.9, 0.9]],
  [[0, -1.3], [1.3, 0], [0, 1.3], [-1.3, 0]],
];

let plot, canvas, thumbnail, context;
let ids, positions, isShown, colourIndices, colours;
// The panel is drawn anew with each result. The zoom stays for as long as the map and its size do.
let fittedFor = "";
const sizeObserver = new ResizeObserver(fitToPlot);
// The points have a canvas of their own, so that drawing a lasso does not draw them all again.
const pointsCanvas = document.createElement("canvas");

// The map's unit square is `scale` pixels wide, and its corner lies at `left` and `top`.
let scale = 1;
let left = 0;
let top = 0;
let pointer = [0, 0];
let sentOutline = [];
let outlineInProgress = null;
let isFrameRequested = false;
let havePointsMoved = true;

const toScreen = (x, y) => [left + x * scale, top + y * scale];
const toMap = (x, y) => [(x - left) / scale, (y - top) / scale];
const getPosition = (index) => [positions[2 * index], positions[2 * index + 1]];

function fitToPlot() {
  const { clientWidth: width, clientHeight: height } = plot;
  if (!width) return;
  for (const layer of [canvas, pointsCanvas]) {
    layer.width = width * devicePixelRatio;
    layer.height = height * devicePixelRatio;
  }
  const fit = `${plot.dataset.stamp} ${width} ${height}`;
  if (fit !== fittedFor) {
    scale = Math.min(width, height) - 2 * MARGIN_PIXELS;
    left = (width - scale) / 2;
    top = (height - scale) / 2;
  }
  fittedFor = fit;
  havePointsMoved = true;
  draw();
}

function requestDraw({ pointsMoved }) {
  havePointsMoved ||= pointsMoved;
  if (!isFrameRequested) requestAnimationFrame(draw);
  isFrameRequested = true;
}

// Faded points lie lowest. Then come those of "Other" and "Missing", which are the legend's last two entries.
function getLayer(index) {
  if (!isShown[index]) return 0;
  return colours.length > 1 && colourIndices[index] >= colours.length - 2 ? 1 : 2;
}

function drawPoints() {
  const pointsContext = pointsCanvas.getContext("2d");
  const radius = Math.max(1.2, Math.min(5, scale / 6 / Math.sqrt(ids.length)));
  pointsContext.reset();
  pointsContext.scale(devicePixelRatio, devicePixelRatio);
  for (const layer of [0, 1, 2]) {
    pointsContext.globalAlpha = layer ? 0.9 : FADED_ALPHA;
    colourIndices.forEach((colourIndex, index) => {
      if (getLayer(index) !== layer) return;
      pointsContext.fillStyle = colours[colourIndex];
      pointsContext.beginPath();
      const [x, y] = toScreen(...getPosition(index));
      const corners = MARKERS[colourIndex % MARKERS.length];
      if (corners) for (const [dx, dy] of corners) pointsContext.lineTo(x + dx * radius, y + dy * radius);
      else pointsContext.arc(x, y, radius, 0, 2 * Math.PI);
      pointsContext.fill();
    });
  }
}

function drawOutline() {
  const colour = getComputedStyle(plot).color;
  for (const corner of outlineInProgress ?? sentOutline) context.lineTo(...toScreen(...corner));
  context.closePath();
  Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineWidth: 1.5 });
  context.stroke();
  context.globalAlpha = 0.1;
  context.fill();
}

function draw() {
  if (havePointsMoved) drawPoints();
  isFrameRequested = false;
  havePointsMoved = false;
  context.reset();
  context.drawImage(pointsCanvas, 0, 0);
  context.scale(devicePixelRatio, devicePixelRatio);
  drawOutline();
}

// Returns the id of the point that is nearest to the pointer, or null if none is close. An object's is ASSET:ANNOTATION.
function findHoveredId() {
  const [x, y] = toMap(...pointer);
  let nearestId = null;
  let nearestDistance = HOVER_PIXELS / scale;
  ids.forEach((id, index) => {
    const distance = Math.hypot(positions[2 * index] - x, positions[2 * index + 1] - y);
    if (distance < nearestDistance) {
      nearestId = id;
      nearestDistance = distance;
    }
  });
  return nearestId;
}

// A plain drag draws the lasso. A drag with Shift or two fingers moves the map.
function drag(dx, dy, isPanning) {
  if (isPanning) {
    left += dx;
    top += dy;
    outlineInProgress = null;
  } else {
    outlineInProgress ??= [toMap(pointer[0] - dx, pointer[1] - dy)];
    outlineInProgress.push(toMap(...pointer));
  }
  requestDraw({ pointsMoved: isPanning });
}

// The point of the map that lies under `x` and `y` stays there.
function zoom(factor, x, y) {
  const newScale = Math.max(MIN_SCALE, Math.min(scale * factor, MAX_SCALE));
  left = x - ((x - left) * newScale) / scale;
  top = y - ((y - top) * newScale) / scale;
  scale = newScale;
  requestDraw({ pointsMoved: true });
}

function openHovered() {
  const [id, object = ""] = findHoveredId()?.split(":") ?? [];
  if (id) openTile({ dataset: { id, object } });
}

// The thumbnail goes after the pointer, or before it where it would leave the plot.
function getThumbnailOffset(pointerOffset, plotLength) {
  const fitsAfter = pointerOffset + 180 < plotLength;
  return `${fitsAfter ? pointerOffset + 14 : Math.max(0, pointerOffset - 174)}px`;
}

function trackPointer({ clientX, clientY, buttons }) {
  const box = canvas.getBoundingClientRect();
  pointer = [clientX - box.left, clientY - box.top];
  const id = buttons ? null : findHoveredId();
  thumbnail.hidden = id === null;
  if (thumbnail.hidden) return;
  const [asset, object] = id.split(":");
  const url = `${plot.dataset.assets}${asset}/${object ? `objects/${object}/crop` : "thumbnail"}`;
  if (thumbnail.getAttribute("src") !== url) thumbnail.src = url;
  thumbnail.style.left = getThumbnailOffset(pointer[0], box.width);
  thumbnail.style.top = getThumbnailOffset(pointer[1], box.height);
}

async function narrowGrid(outline) {
  const { q, embeddings, unit, stamp, lasso: url } = plot.dataset;
  const form = { q, embeddings, unit, stamp, outline: outline.flat().map((number) => number.toFixed(6)).join(" ") };
  try {
    const { lasso, count } = await (await request(url, { form })).json();
    if (count) await navigate({ lasso });
    else showToast("No point lies inside that outline.", "");
  } catch (error) {
    loadPanel(); // The map may be out of date.
    throw error;
  } finally {
    sentOutline = [];
    requestDraw({ pointsMoved: false });
  }
}

function finishLasso() {
  if (outlineInProgress?.length >= 3) {
    const stride = Math.ceil(outlineInProgress.length / MAX_CORNERS);
    sentOutline = outlineInProgress.filter((_, index) => index % stride === 0);
    narrowGrid(sentOutline);
  }
  outlineInProgress = null;
  requestDraw({ pointsMoved: false });
}

export function showPlot(element) {
  if (element === plot || !element.isConnected) return;
  plot = element;
  [canvas, thumbnail] = plot.children;
  context = canvas.getContext("2d");
  ({ ids, positions, isShown, colourIndices, colours } = JSON.parse(plot.dataset.points));
  outlineInProgress = null;
  plot.addEventListener("pointerdown", trackPointer);
  plot.addEventListener("pointermove", trackPointer);
  plot.addEventListener("pointerleave", () => (thumbnail.hidden = true));
  plot.addEventListener("pointerup", finishLasso);
  watchGestures(plot, { drag, zoom, tap: openHovered });
  sizeObserver.disconnect();
  sizeObserver.observe(plot);
  fitToPlot();
}
