// Zooms and pans an image or a video together with its shapes.
import { emit } from "../../core/events.js";
import { request } from "../../core/requests.js";
import { showStageMessage, watchGestures, watchSize } from "../../core/gestures.js";

const MARGIN = 20;
const MAX_SCALE = 48;

export function showFlat(stage, lifetime) {
  const [frame, sheet, image] = [".window", ".sheet", "img"].map((selector) => stage.querySelector(selector));
  const [width, height] = [Number(sheet.dataset.width), Number(sheet.dataset.height)];
  const fitted = () => Math.max(1e-4, Math.min((frame.clientWidth - MARGIN) / width, (frame.clientHeight - 2 * MARGIN) / height));
  let scale, left, top;

  function place() {
    // What fits is centred, and what does not leaves no more than a margin free.
    const within = (start, length, room) =>
      length <= room ? (room - length) / 2 : Math.min(2 * MARGIN, Math.max(room - length - 2 * MARGIN, start));
    left = within(left, width * scale, frame.clientWidth);
    top = within(top, height * scale, frame.clientHeight);
    sheet.style.cssText = `left:${left}px;top:${top}px;width:${width * scale}px;height:${height * scale}px;--pixel:${1 / scale}`;
    sheet.classList.toggle("shows-pixels", scale > 4);
  }

  function fit() {
    [scale, left, top] = [fitted(), 0, 0];
    place();
  }

  function zoom(factor, x = frame.clientWidth / 2, y = frame.clientHeight / 2) {
    const next = Math.max(Math.min(fitted(), 1), Math.min(scale * factor, Math.max(MAX_SCALE, fitted())));
    [left, top, scale] = [x - ((x - left) * next) / scale, y - ((y - top) * next) / scale, next];
    place();
  }

  watchGestures(frame, {
    zoom,
    drag(dx, dy) {
      [left, top] = [left + dx, top + dy];
      place();
    },
    tap: (target) => emit("shape-tapped", target),
  });
  frame.addEventListener("dblclick", ({ clientX, clientY }) => {
    const corner = frame.getBoundingClientRect();
    if (scale > fitted() * 1.01) fit();
    else zoom(3, clientX - corner.left, clientY - corner.top);
  });
  watchSize(frame, lifetime, fit);
  fit();
  image?.addEventListener("error", async () => {
    sheet.hidden = true;
    const reason = await request(image.src).then(() => "The browser cannot show this image.", (error) => error.message);
    showStageMessage(stage, reason, true);
  });
  return { zoom: (direction) => (direction ? zoom(1.6 ** direction) : fit()) };
}
