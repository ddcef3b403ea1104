// Handles the review page's keyboard shortcuts.
import "../browse/sides.js";
import { on, onKeys } from "../core/events.js";
import { showToast } from "../core/messages.js";

const comment = document.querySelector("#verdict textarea");

function decide(verdict, { shiftKey, repeat }) {
  const button = document.querySelector(`#verdict [value=${verdict}]`);
  // A key that is held down, or pressed by habit, must not decide on an item that nobody has looked at.
  if (repeat) return;
  if (button?.matches("[data-warned]") && !shiftKey) showToast("There is a warning above. Press Shift and A to accept anyway.", "error");
  else button?.click();
}

onKeys(null, {
  a: (event) => decide("accepted", event),
  r: (event) => decide("rejected", event),
  c: () => comment?.focus(),
  ArrowLeft: () => document.getElementById("earlier")?.click(),
  ArrowRight: () => document.getElementById("later")?.click(),
});
on("keydown", "#verdict textarea", (area, event) => {
  if (event.isComposing || !(event.key === "Escape" || (event.key === "Enter" && !event.shiftKey))) return;
  event.preventDefault();
  area.blur();
});
