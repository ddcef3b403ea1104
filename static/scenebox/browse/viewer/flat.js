// Zooms and pans an image or a video together with its shapes, and lets the editor draw on it.
import { emit } from "../../core/events.js";
import { request } from "../../core/requests.js";
import { showStageMessage, watchGestures, watchSize } from "../../core/gestures.js";

const MAX_SCALE = 48;

export function showFlat(stage, lifetime, margin = 20) {
  const [frame, sheet, image] = [".window", ".sheet", "img"].map((selector) => stage.querySelector(selector));
  const [width, height] = [Number(sheet.dataset.width), Number(sheet.dataset.height)];
  const fitted = () => Math.max(1e-4, Math.min((frame.clientWidth - 2 * margin) / width, (frame.clientHeight - 2 * margin) / height));
  let scale, left, top, isFitted;
  let tools = null;

  function place() {
    // What fits is centred, and what does not leaves no more than a margin free.
    const within = (start, length, room) =>
      length <= room ? (room - length) / 2 : Math.min(2 * margin, Math.max(room - length - 2 * margin, start));
    left = within(left, width * scale, frame.clientWidth);
    top = within(top, height * scale, frame.clientHeight);
    sheet.style.cssText = `left:${left}px;top:${top}px;width:${width * scale}px;height:${height * scale}px;--pixel:${1 / scale}`;
    sheet.classList.toggle("shows-pixels", scale > 4);
    tools?.redraw();
  }

  function fit() {
    [scale, left, top, isFitted] = [fitted(), 0, 0, true];
    place();
  }

  function zoom(factor, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
    const next = Math.max(Math.min(fitted(), 1), Math.min(scale * factor, Math.max(MAX_SCALE, fitted())));
    [left, top, scale] = [x - ((x - left) * next) / scale, y - ((y - top) * next) / scale, next];
    isFitted = false;
    place();
  }

  function toPicture({ clientX, clientY }) {
    const corner = frame.getBoundingClientRect();
    return [(clientX - corner.left - left) / scale, (clientY - corner.top - top) / scale];
  }

  function keepInSight([x, y]) {
    const shift = (place, room) => Math.max(margin, Math.min(place, room - margin)) - place;
    [left, top] = [left + shift(left + x * scale, frame.clientWidth), top + shift(top + y * scale, frame.clientHeight)];
    place();
  }

  watchGestures(frame, {
    zoom,
    drag(dx, dy) {
      [left, top] = [left + dx, top + dy];
      place();
    },
    tap: (target, event) => (tools ? tools.tap(target, event) : emit("shape-tapped", target)),
    grab: (event) => tools?.grab(event),
  });
  // A field is left, and so saved, before a gesture starts. The mouse event of a touch would take the focus only afterwards.
  frame.addEventListener("pointerdown", () => frame.closest("dialog")?.focus());
  frame.addEventListener("mousedown", (event) => event.preventDefault());
  frame.addEventListener("contextmenu", (event) => tools && event.preventDefault()); // The right button pans.
  for (const type of ["pointermove", "pointerleave"]) frame.addEventListener(type, (event) => tools?.hover(event));
  frame.addEventListener("dblclick", ({ clientX, clientY }) => {
    if (tools && !tools.isIdle()) return;
    const corner = frame.getBoundingClientRect();
    if (scale > fitted() * 1.01) fit();
    else zoom(3, clientX - corner.left, clientY - corner.top);
  });
  watchSize(frame, lifetime, () => (isFitted ? fit() : place()));
  fit();
  image?.addEventListener("error", async () => {
    [sheet.hidden, tools] = [true, null];
    const reason = await request(image.src).then(() => "The browser cannot show this image.", (error) => error.message);
    showStageMessage(stage, reason, true);
  });
  return {
    zoom: (direction) => (direction ? zoom(1.6 ** direction) : fit()),
    attach: (handlers) => (tools = handlers),
    toPicture,
    keepInSight,
    pixel: () => 1 / scale,
    canPan: () => scale > fitted() * 1.01,
    centre: () => [(frame.clientWidth / 2 - left) / scale, (frame.clientHeight / 2 - top) / scale],
  };
}
