// Changes the brightness and contrast at which pictures are shown. The setting stays from one asset to the next.
import { on } from "../../core/events.js";

/** Each is the number of times that it is doubled. */
const stops = { brightness: 0, contrast: 0 };

export function paintLighting() {
  const panel = document.getElementById("lighting");
  if (!panel) return;
  const isChanged = Object.values(stops).some(Boolean);
  const filter = Object.entries(stops).map(([name, value]) => `${name}(${2 ** value})`).join(" ");
  document.querySelector(".sheet :is(img, video)").style.filter = isChanged ? filter : "";
  panel.classList.toggle("is-changed", isChanged);
  for (const slider of panel.querySelectorAll("input")) slider.value = stops[slider.name];
}

on("input", "#lighting input", ({ name, value }) => {
  stops[name] = Number(value);
  paintLighting();
});
on("click", "#lighting button", () => {
  stops.brightness = stops.contrast = 0;
  paintLighting();
});
document.addEventListener("pointerdown", ({ target }) => {
  if (!target.closest("#lighting")) document.getElementById("lighting")?.removeAttribute("open");
});
