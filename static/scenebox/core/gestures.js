// Turns mouse, pen and touch input on an element into drags, zooms and taps.

const TAP_PIXELS = 4;

/**
 * The handlers `drag(dx, dy, isSecondary)`, `zoom(factor, x, y)` and `tap(target, event)` get pixels inside the element.
 * When a plain drag begins, `grab(pressEvent)` may take it over by returning `{move(event), end(), cancel()}`.
 */
export function watchGestures(element, { drag, zoom, tap, grab }) {
  const pointers = new Map();
  let start = null;
  let held = null;
  const placeOf = ({ clientX, clientY }) => {
    const { left, top } = element.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  };
  const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

  function letGo(how) {
    held?.[how]();
    held = null;
  }

  element.addEventListener("pointerdown", (event) => {
    element.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, placeOf(event));
    start = pointers.size === 1 ? { ...placeOf(event), press: event } : null;
    letGo("cancel"); // A second finger means a pinch.
  });
  element.addEventListener("pointermove", (event) => {
    const [before, now] = [pointers.get(event.pointerId), placeOf(event)];
    if (!before || (start && distance(start, now) < TAP_PIXELS * (event.pointerType === "touch" ? 2 : 1))) return;
    if (start?.press.button === 0) held = grab?.(start.press);
    start = null;
    const other = [...pointers.values()].find((place) => place !== before);
    pointers.set(event.pointerId, now);
    if (held) return held.move(event);
    drag((now.x - before.x) / pointers.size, (now.y - before.y) / pointers.size, Boolean(other) || event.shiftKey || event.buttons > 1);
    if (other) zoom(distance(now, other) / (distance(before, other) || 1), (now.x + other.x) / 2, (now.y + other.y) / 2);
  });
  element.addEventListener("pointerup", (event) => (start?.press.button === 0 ? tap(start.press.target, event) : letGo("end")));
  element.addEventListener("pointercancel", () => letGo("cancel"));
  element.addEventListener("lostpointercapture", (event) => {
    letGo("end");
    pointers.delete(event.pointerId);
    start = null;
  });
  element.addEventListener("wheel", (event) => {
    event.preventDefault();
    const { x, y } = placeOf(event);
    // A pinch on a touchpad comes as small turns of the wheel with Ctrl.
    zoom(Math.exp(-Math.max(-120, Math.min(120, event.deltaY * (event.deltaMode ? 30 : event.ctrlKey ? 5 : 1))) / 400), x, y);
  }, { passive: false });
}

export function watchSize(element, lifetime, handle) {
  const observer = new ResizeObserver(handle);
  observer.observe(element);
  lifetime.addEventListener("abort", () => observer.disconnect());
}

export function showStageMessage(stage, text, isError = false) {
  const message = stage.querySelector("[data-stage-message]");
  Object.assign(message, { hidden: !text, textContent: text, className: `notice${isError ? " error" : ""}` });
}
