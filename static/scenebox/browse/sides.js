// Zooms and pans the two pictures of a page that shows labels before and after a change, and keeps them in step.
import { onKeys } from "../core/events.js";
import { watchGestures } from "../core/gestures.js";

const MAX_SCALE = 40;
const sides = [...document.querySelectorAll(".side")];
let [scale, left, top] = [1, 0, 0];

/** Returns how many of the picture's pixels one of the screen's covers while the whole picture is shown. */
function getFittedPixel() {
  const { clientWidth, clientHeight, dataset } = sides[0];
  return Math.max(dataset.width / clientWidth, dataset.height / clientHeight);
}

function applyTransform() {
  const { clientWidth: width, clientHeight: height } = sides[0];
  const clamp = (start, length) => Math.min(0, Math.max(length * (1 - scale), start));
  [left, top] = [clamp(left, width), clamp(top, height)];
  const pixel = getFittedPixel() / scale;
  for (const side of sides) {
    side.firstElementChild.style.cssText = `left:${left}px;top:${top}px;width:${scale * 100}%;height:${scale * 100}%;--pixel:${pixel}`;
    side.classList.toggle("zoomed", scale > 1);
  }
}

function zoom(factor, x = sides[0].clientWidth / 2, y = sides[0].clientHeight / 2) {
  const next = Math.max(1, Math.min(scale * factor, MAX_SCALE));
  [left, top, scale] = [x - ((x - left) * next) / scale, y - ((y - top) * next) / scale, next];
  applyTransform();
}

function drag(dx, dy) {
  [left, top] = [left + dx, top + dy];
  applyTransform();
}

/** Centres a box of the picture, and zooms in until it spans `share` of the view, by `most` times at most. */
export function zoomTo([x, y, boxWidth, boxHeight], share, most) {
  const { clientWidth: width, clientHeight: height, dataset } = sides[0];
  const pixel = getFittedPixel();
  scale = Math.max(1, Math.min((share * width * pixel) / boxWidth, (share * height * pixel) / boxHeight, most));
  left = width / 2 - scale * (width / 2 + (x + boxWidth / 2 - dataset.width / 2) / pixel);
  top = height / 2 - scale * (height / 2 + (y + boxHeight / 2 - dataset.height / 2) / pixel);
  applyTransform();
}

if (sides.length) {
  for (const side of sides) watchGestures(side, { zoom, drag, tap() {} });
  let [width, height] = [sides[0].clientWidth, sides[0].clientHeight];
  new ResizeObserver(([{ target }]) => {
    [left, top] = [(left * target.clientWidth) / width, (top * target.clientHeight) / height];
    [width, height] = [target.clientWidth, target.clientHeight];
    applyTransform();
  }).observe(sides[0]);
  onKeys(null, { "+": () => zoom(1.6), "=": () => zoom(1.6), "-": () => zoom(1 / 1.6), 0: () => zoom(0) });
}
