// Runs on every page. It handles copying, the theme, tooltips and pictures that fail to load.
import "./dialogs.js";
import "./forms.js";
import { on } from "./events.js";
import { showToast } from "./messages.js";

// Browsers offer the clipboard only over HTTPS and on localhost.
const copied = (text) => navigator.clipboard?.writeText(text).then(() => true, () => false);

on("click", "[data-copies]", async (button) => {
  const code = button.closest(".snippets").querySelector("pre:not([hidden]) code");
  if (await copied(code.textContent)) return showToast("Copied.");
  getSelection().selectAllChildren(code);
  showToast("The code is selected. Press Ctrl+C to copy it.");
});
on("click", "[data-copies-link]", async () => {
  showToast((await copied(location.href)) ? "Copied. Members of the project can open it." : "Copy it from the address bar.");
});
on("click", "[data-shows-snippet]", (chosen) => {
  const snippets = chosen.closest(".snippets");
  snippets.querySelectorAll("pre").forEach((code, place) => (code.hidden = place !== Number(chosen.dataset.showsSnippet)));
  for (const button of chosen.parentElement.children) button.ariaPressed = button === chosen;
});

function markTheme() {
  for (const button of document.querySelectorAll("[data-sets-theme]")) {
    button.ariaPressed = button.dataset.setsTheme === document.documentElement.dataset.theme;
  }
}
on("click", "[data-sets-theme]", ({ dataset }) => {
  document.documentElement.dataset.theme = dataset.setsTheme;
  document.cookie = `scenebox_theme=${dataset.setsTheme}; path=/; max-age=31536000; samesite=lax`;
  markTheme();
});
markTheme();

const here = document.querySelector(".bar nav [aria-current]");
if (here?.getBoundingClientRect().right > here?.parentElement.getBoundingClientRect().right - 24) here.parentElement.scrollLeft = innerWidth;

const tip = Object.assign(document.createElement("div"), { id: "tip", hidden: true, ariaHidden: true });
document.body.append(tip);
document.addEventListener("pointermove", ({ clientX: x, clientY: y, target, buttons }) => {
  const mark = (buttons ? document.elementFromPoint(x, y) : target)?.closest?.("[data-tip]");
  tip.hidden = !mark;
  if (!mark) return;
  tip.textContent = mark.dataset.tip || mark.ariaLabel;
  tip.style.left = `${Math.max(4, Math.min(x - tip.offsetWidth / 2, innerWidth - tip.offsetWidth - 4))}px`;
  tip.style.top = `${y - tip.offsetHeight - 12}px`;
});
for (const type of ["scroll", "pointerup"]) addEventListener(type, () => (tip.hidden = true), true);

const markFailed = (image) => image.closest?.(".picture")?.classList.add("failed");
document.addEventListener("error", ({ target }) => markFailed(target), true);
for (const image of document.images) if (image.complete && image.currentSrc && !image.naturalWidth) markFailed(image);
