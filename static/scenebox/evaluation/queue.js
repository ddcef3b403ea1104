// Handles the keys of the queue of label errors, and zooms in on the label in question.
import { zoomTo } from "../browse/sides.js";
import { isTyping, onKeys } from "../core/events.js";

const SHARE_OF_VIEW = 0.4;
const MOST_ZOOM = 6;
const shown = document.getElementById("case");
const undo = document.getElementById("undo");
let isWaiting = false;

// A key that is held down must not decide on a label that nobody has looked at.
const press = (selector) => ({ repeat }) => void (repeat || isWaiting || document.querySelector(selector)?.click());

if (shown) history.replaceState(null, "", shown.dataset.address);
if (shown?.dataset.box) zoomTo(shown.dataset.box.split(" ").map(Number), SHARE_OF_VIEW, MOST_ZOOM);
onKeys(null, {
  a: press("[value=accept]"),
  d: press("[value=dismiss]"),
  s: press("#skip"),
  u: press("#undo"),
  ArrowLeft: press("#earlier"),
  ArrowRight: press(document.getElementById("later") ? "#later" : "#skip"),
});
// The history knows nothing of dismissals, so after one its Ctrl+Z would undo the edit before.
document.addEventListener("keydown", (event) => {
  if (!undo || event.key !== "z" || !(event.ctrlKey || event.metaKey) || isTyping(event)) return;
  event.preventDefault();
  press("#undo")(event);
}, true);

// Keys rest from a decision until the next page, unless it is refused.
document.addEventListener("htmx:beforeRequest", ({ target }) => (isWaiting ||= Boolean(target.closest("#verdict"))));
document.addEventListener("htmx:afterRequest", ({ detail: { xhr } }) => {
  isWaiting = Boolean(xhr.getResponseHeader("HX-Redirect") || xhr.getResponseHeader("HX-Trigger")?.includes("undo-started"));
});
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
// The page loads again when the undo has ended, and should then show the error that is open again.
document.addEventListener("undo-started", () => undo?.dataset.returnsTo && history.replaceState(null, "", undo.dataset.returnsTo));
