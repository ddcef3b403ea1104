// Tells the user what has happened. No failed request goes unmentioned.

export const REFUSAL_HEADER = "SceneBox-Refusal";
export const UNREACHABLE = "The server cannot be reached. Check the connection, and try again.";
const toast = document.getElementById("toast");
let toastTimer;

/** Moves the toast into the open dialog, since screen readers would not see it outside, and shows it. */
function raiseToast() {
  ([...document.querySelectorAll("dialog:modal")].at(-1) ?? document.body).append(toast);
  toast.showPopover();
}

/** Shows a message for a while. One with `controls`, such as a button, stays long enough to reach them. */
export function showToast(text, kind = "success", controls = []) {
  raiseToast();
  toast.className = `notice ${kind}`;
  toast.replaceChildren(text, ...controls);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.isConnected && toast.hidePopover(), kind === "error" ? 12_000 : controls.length ? 8_000 : 5_000);
}

// A message outlasts the dialog that it is in.
document.addEventListener("close", ({ target }) => {
  if (target.contains(toast) && toast.matches(":popover-open")) raiseToast();
}, true);

/** Shows a failure in the form or the part of the page that it concerns, or else in a toast. */
function showFailure(text, source) {
  // A form that is sent at each change would otherwise go on showing the value that was refused.
  source?.closest?.("form[data-resets-on-failure]")?.reset();
  const place = source?.closest?.("form, .drawing")?.querySelector("[data-errors]");
  if (!place?.parentElement.checkVisibility()) return showToast(text, "error");
  place.className = "notice error";
  place.textContent = text;
  place.hidden = false;
}

export function explain(status, contentType, body) {
  if (contentType?.startsWith("text/plain")) return body;
  return `The server answered ${status}. Reload the page and try again.`;
}

document.addEventListener("htmx:beforeRequest", ({ target }) => {
  const form = target.closest("form");
  form?.querySelector("[data-errors]")?.toggleAttribute("hidden", true);
  form?.querySelector("[data-outcome]")?.replaceChildren();
});
document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (!detail.xhr.getResponseHeader(REFUSAL_HEADER)) return;
  detail.shouldSwap = false;
  showFailure(detail.xhr.responseText, detail.requestConfig.elt);
});
document.addEventListener("htmx:responseError", ({ target, detail: { xhr } }) => {
  showFailure(explain(xhr.status, xhr.getResponseHeader("Content-Type"), xhr.responseText), target);
});
document.addEventListener("htmx:sendError", ({ target }) => showFailure(UNREACHABLE, target));
addEventListener("unhandledrejection", (event) => {
  if (event.reason?.name === "AbortError") return event.preventDefault();
  if (event.reason?.name === "Refusal") event.preventDefault();
  showToast(event.reason?.message ?? "Something went wrong. Reload the page.", "error");
});
