// Fetches the pictures that scrolling would show next, once those in sight and the sidebar have had their turn.
import { debounced } from "../../core/events.js";
import { LOOK_AHEAD, tiles } from "./grid.js";

const PREFETCH_DELAY_MS = 600;
const observer = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) if (isIntersecting) target.querySelector("img").loading = "eager";
  },
  { rootMargin: `${LOOK_AHEAD}px 0px` },
);
let isWatching = false;

function watch() {
  isWatching = true;
  observer.disconnect();
  for (const tile of tiles()) observer.observe(tile);
}

const watchSoon = debounced(watch, PREFETCH_DELAY_MS);
// This listens in the capturing phase, which comes before the new grid emits "tiles".
addEventListener("results", () => (isWatching = false), true);
document.addEventListener("tiles", () => (isWatching ? watch() : watchSoon()));
