// Draws the map of embeddings, shows the thumbnail under the pointer, and submits the lasso's outline.
// Map coordinates run from 0 to 1. Screen coordinates are CSS pixels from the canvas's top left corner.
import { watchGestures } from "../core/gestures.js";

const MAX_CORNERS = 400;
const HOVER_PIXELS = 10;
const MARGIN_PIXELS = 16;
const MIN_SCALE = 100;
const MAX_SCALE = 200_000;

const plot = document.getElementById("plot");
const [canvas, thumbnail] = plot.children;
const lassoForm = document.getElementById("lasso");
const { ids, positions, colourIndices, colours } = JSON.parse(document.getElementById("points").textContent);
const context = canvas.getContext("2d");
// The points have a canvas of their own, so that drawing a lasso does not draw them all again.
const pointsCanvas = document.createElement("canvas");

// The map's unit square is `scale` pixels wide, and its corner lies at `left` and `top`.
let scale = 1;
let left = 0;
let top = 0;
let pointer = [0, 0];
let outline = [];
let outlineInProgress = null;
let isFrameRequested = false;
let havePointsMoved = true;

const toScreen = (x, y) => [left + x * scale, top + y * scale];
const toMap = (x, y) => [(x - left) / scale, (y - top) / scale];
const getPosition = (index) => [positions[2 * index], positions[2 * index + 1]];

function fitToPlot() {
  const { clientWidth: width, clientHeight: height } = plot;
  for (const layer of [canvas, pointsCanvas]) {
    layer.width = width * devicePixelRatio;
    layer.height = height * devicePixelRatio;
  }
  scale = Math.min(width, height) - 2 * MARGIN_PIXELS;
  left = (width - scale) / 2;
  top = (height - scale) / 2;
  requestDraw({ pointsMoved: true });
}

function requestDraw({ pointsMoved }) {
  havePointsMoved ||= pointsMoved;
  if (!isFrameRequested) requestAnimationFrame(draw);
  isFrameRequested = true;
}

// "Other" and "Missing" are the legend's last two entries, and their points lie under the rest.
function isInBackground(colourIndex) {
  return colours.length > 1 && colourIndex >= colours.length - 2;
}

function drawPoints() {
  const pointsContext = pointsCanvas.getContext("2d");
  const radius = Math.max(1.2, Math.min(5, scale / 6 / Math.sqrt(ids.length)));
  pointsContext.reset();
  pointsContext.scale(devicePixelRatio, devicePixelRatio);
  pointsContext.globalAlpha = 0.85;
  for (const isBackgroundPass of [true, false]) {
    colourIndices.forEach((colourIndex, index) => {
      if (isInBackground(colourIndex) !== isBackgroundPass) return;
      pointsContext.fillStyle = colours[colourIndex];
      pointsContext.beginPath();
      pointsContext.arc(...toScreen(...getPosition(index)), radius, 0, 2 * Math.PI);
      pointsContext.fill();
    });
  }
}

function drawOutline() {
  const colour = getComputedStyle(plot).color;
  for (const corner of outlineInProgress ?? outline) context.lineTo(...toScreen(...corner));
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

// Returns the id of the point that is nearest to the pointer, or null if none is close.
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

function openHoveredAsset() {
  const id = findHoveredId();
  if (id !== null) location.assign(`${plot.dataset.assets}${id}/`);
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
  const url = `${plot.dataset.assets}${id}/thumbnail`;
  if (thumbnail.getAttribute("src") !== url) thumbnail.src = url;
  thumbnail.style.left = getThumbnailOffset(pointer[0], box.width);
  thumbnail.style.top = getThumbnailOffset(pointer[1], box.height);
}

function finishLasso() {
  if (outlineInProgress?.length >= 3) {
    const stride = Math.ceil(outlineInProgress.length / MAX_CORNERS);
    outline = outlineInProgress.filter((_, index) => index % stride === 0);
    lassoForm.elements.outline.value = outline.flat().map((number) => number.toFixed(6)).join(" ");
    lassoForm.requestSubmit();
  }
  outlineInProgress = null;
  requestDraw({ pointsMoved: false });
}

plot.addEventListener("pointerdown", trackPointer);
plot.addEventListener("pointermove", trackPointer);
plot.addEventListener("pointerleave", () => (thumbnail.hidden = true));
plot.addEventListener("pointerup", finishLasso);
watchGestures(plot, { drag, zoom, tap: openHoveredAsset });
new ResizeObserver(fitToPlot).observe(plot);
