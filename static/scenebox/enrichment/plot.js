// Draws the map of embeddings, shows the picture under the pointer, and sends the lasso's outline.
import { watchGestures } from "../core/gestures.js";

const MOST_CORNERS = 400;
const HOVER_PIXELS = 10;
const plot = document.getElementById("plot");
const [canvas, picture] = plot.children;
const lasso = document.getElementById("lasso");
const { ids, places, marks, colours } = JSON.parse(document.getElementById("points").textContent);
const pen = canvas.getContext("2d");
const dots = document.createElement("canvas");
let [side, left, top] = [1, 0, 0];
let [outline, stroke, pointer] = [[], null, [0, 0]];
let [isWaiting, haveDotsMoved] = [false, true];

const onScreen = (x, y) => [left + x * side, top + y * side];
const onMap = ([x, y]) => [(x - left) / side, (y - top) / side];

function fit() {
  const { clientWidth: width, clientHeight: height } = plot;
  for (const each of [canvas, dots]) Object.assign(each, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  side = Math.min(width, height) - 32;
  [left, top] = [(width - side) / 2, (height - side) / 2];
  redraw(true);
}

function redraw(haveMoved) {
  haveDotsMoved ||= haveMoved;
  if (!isWaiting) requestAnimationFrame(draw);
  isWaiting = true;
}

function drawDots() {
  const brush = dots.getContext("2d");
  const radius = Math.max(1.2, Math.min(5, side / 6 / Math.sqrt(ids.length)));
  brush.reset();
  brush.scale(devicePixelRatio, devicePixelRatio);
  brush.globalAlpha = 0.85;
  // "Missing" and "Other" come last in the legend, and lie under the rest.
  for (const last of [true, false]) {
    marks.forEach((mark, point) => {
      if ((colours.length > 1 && mark >= colours.length - 2) !== last) return;
      brush.fillStyle = colours[mark];
      brush.beginPath();
      brush.arc(...onScreen(places[2 * point], places[2 * point + 1]), radius, 0, 2 * Math.PI);
      brush.fill();
    });
  }
}

function draw() {
  if (haveDotsMoved) drawDots();
  isWaiting = haveDotsMoved = false;
  pen.reset();
  pen.drawImage(dots, 0, 0);
  pen.scale(devicePixelRatio, devicePixelRatio);
  for (const corner of stroke ?? outline) pen.lineTo(...onScreen(...corner));
  pen.closePath();
  Object.assign(pen, { strokeStyle: getComputedStyle(plot).color, fillStyle: getComputedStyle(plot).color, lineWidth: 1.5 });
  pen.stroke();
  pen.globalAlpha = 0.1;
  pen.fill();
}

function nearest() {
  const [x, y] = onMap(pointer);
  let [found, least] = [null, HOVER_PIXELS / side];
  ids.forEach((id, point) => {
    const distance = Math.hypot(places[2 * point] - x, places[2 * point + 1] - y);
    if (distance < least) [found, least] = [id, distance];
  });
  return found;
}

function drag(dx, dy, isSecondary) {
  if (isSecondary) [left, top, stroke] = [left + dx, top + dy, null];
  else (stroke ??= [onMap([pointer[0] - dx, pointer[1] - dy])]).push(onMap(pointer));
  redraw(isSecondary);
}

function zoom(factor, x, y) {
  const next = Math.max(100, Math.min(side * factor, 200_000));
  [left, top, side] = [x - ((x - left) * next) / side, y - ((y - top) * next) / side, next];
  redraw(true);
}

function follow({ clientX, clientY, buttons }) {
  const box = canvas.getBoundingClientRect();
  pointer = [clientX - box.left, clientY - box.top];
  const id = buttons ? null : nearest();
  picture.hidden = id === null;
  if (picture.hidden) return;
  const address = `${plot.dataset.assets}${id}/thumbnail`;
  if (picture.getAttribute("src") !== address) picture.src = address;
  const beside = (at, length) => `${at + 180 < length ? at + 14 : Math.max(0, at - 174)}px`;
  Object.assign(picture.style, { left: beside(pointer[0], box.width), top: beside(pointer[1], box.height) });
}

for (const type of ["pointerdown", "pointermove"]) plot.addEventListener(type, follow);
plot.addEventListener("pointerleave", () => (picture.hidden = true));
plot.addEventListener("pointerup", () => {
  if (stroke?.length >= 3) {
    outline = stroke.filter((_, place) => place % Math.ceil(stroke.length / MOST_CORNERS) === 0);
    lasso.elements.outline.value = outline.flat().map((number) => number.toFixed(6)).join(" ");
    lasso.requestSubmit();
  }
  stroke = null;
  redraw(false);
});
watchGestures(plot, { drag, zoom, tap: () => nearest() !== null && location.assign(`${plot.dataset.assets}${nearest()}/`) });
new ResizeObserver(fit).observe(plot);
