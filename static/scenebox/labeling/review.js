// Handles the review page's keyboard shortcuts, and zooms and pans its two pictures together.
import { on, onKeys } from "../core/events.js";
import { showToast } from "../core/messages.js";
import { watchGestures } from "../core/gestures.js";

const MAX_SCALE = 40;
const sides = [...document.querySelectorAll(".side")];
const comment = document.querySelector("#verdict textarea");
let [scale, left, top] = [1, 0, 0];

function applyTransform() {
  const { clientWidth: width, clientHeight: height, dataset } = sides[0];
  const clamp = (start, length) => Math.min(0, Math.max(length * (1 - scale), start));
  [left, top] = [clamp(left, width), clamp(top, height)];
  const pixel = Math.max(dataset.width / width, dataset.height / height) / scale;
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

function decide(verdict, { shiftKey, repeat }) {
  const button = document.querySelector(`#verdict [value=${verdict}]`);
  // A key that is held down, or pressed by habit, must not decide on an item that nobody has looked at.
  if (repeat) return;
  if (button?.matches("[data-warned]") && !shiftKey) showToast("There is a warning above. Press Shift and A to accept anyway.", "error");
  else button?.click();
}

for (const side of sides) watchGestures(side, { zoom, drag, tap() {} });
new ResizeObserver(applyTransform).observe(sides[0]);
onKeys(null, {
  a: (event) => decide("accepted", event),
  r: (event) => decide("rejected", event),
  c: () => comment?.focus(),
  ArrowLeft: () => document.getElementById("earlier")?.click(),
  ArrowRight: () => document.getElementById("later")?.click(),
  "+": () => zoom(1.6),
  "=": () => zoom(1.6),
  "-": () => zoom(1 / 1.6),
  0: () => zoom(0),
});
on("keydown", "#verdict textarea", (area, event) => {
  if (event.isComposing || !(event.key === "Escape" || (event.key === "Enter" && !event.shiftKey))) return;
  event.preventDefault();
  area.blur();
});
