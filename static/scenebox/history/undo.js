// Offers to undo each edit, handles Ctrl+Z, and refreshes the page when an undo has ended.
import { emit, isTyping, on } from "../core/events.js";
import { showToast } from "../core/messages.js";
import { request } from "../core/requests.js";

const SAVED_OUTCOME = "scenebox-undo-outcome";
const LONGEST_PAUSE = 1_000;
const activityUrl = document.body.dataset.activity;
const dialog = document.getElementById("dialog");
const isGrid = Boolean(document.getElementById("viewer"));
let ownMessage = null;
let hasTyped = false;
let runningUndo = null;
let shortcuts = Promise.resolve();

const post = (url, values) => htmx.ajax("POST", url, { source: document.body, target: dialog, values });
const isJobShown = () => dialog.open && Boolean(dialog.querySelector("#job-status"));
const isDialogInTheWay = () => Boolean(document.querySelector("dialog:modal:not(#viewer)")) && !isJobShown();

/** Shows a message with a button that reverses the change, and a link to the details if there are any. */
function offer({ message, kind, verb, url, details }) {
  const controls = [];
  if (url) {
    const button = Object.assign(document.createElement("button"), { className: "button small", textContent: verb });
    button.addEventListener("click", () => {
      document.getElementById("toast").hidePopover();
      post(url);
    });
    controls.push(button);
  }
  if (details) controls.push(Object.assign(document.createElement("a"), { href: details, textContent: "Details" }));
  showToast(message, kind, controls);
}

async function waitForOutcome(url) {
  for (let pause = 50; ; pause = Math.min(pause * 1.3, LONGEST_PAUSE)) {
    await new Promise((resolve) => setTimeout(resolve, pause));
    const outcome = await (await request(url)).json();
    if (!outcome.isRunning) return outcome;
  }
}

async function followUndo(url) {
  if (!isJobShown()) showToast("Working…", "");
  const outcome = await waitForOutcome(url);
  if (isJobShown()) dialog.close();
  // The grid refreshes itself. Other pages load again, unless that would lose what has been typed.
  if (isGrid || hasTyped || isDialogInTheWay()) {
    offer(outcome);
    emit("data-changed");
    emit("undo-ended", outcome);
  } else {
    sessionStorage.setItem(SAVED_OUTCOME, JSON.stringify(outcome));
    location.reload();
  }
}

async function pressShortcut(direction) {
  if (isDialogInTheWay()) return;
  // A listener holds the undo back by adding a promise to `conditions`, and calls it off with a false value.
  const conditions = [];
  emit("before-undo", { direction, conditions });
  if (!(await Promise.all(conditions)).every(Boolean)) return;
  const showsData = isGrid || document.querySelector("[data-shows-changes]");
  await post(`${activityUrl}undo/`, showsData ? { direction } : { direction, always_ask: 1 });
  await runningUndo;
}

/** Lets each press wait for the one before it. A failed request has been reported already. */
function queueShortcut(direction) {
  shortcuts = shortcuts.then(() => pressShortcut(direction)).catch(() => {});
}

// A response that has a message of its own sends it just before "change-made".
document.addEventListener("done", ({ detail }) => {
  ownMessage = detail.message;
  setTimeout(() => (ownMessage = null));
});
document.addEventListener("change-made", ({ detail: { id, action } }) => {
  offer({ message: ownMessage ?? `Saved: ${action}.`, verb: "Undo", url: `${activityUrl}${id}/undo/` });
});
document.addEventListener("undo-started", ({ detail }) => {
  runningUndo = followUndo(detail.url).catch((error) => showToast(error.message, "error"));
});
document.addEventListener("input", ({ target }) => (hasTyped ||= !target.closest("dialog, [data-shows-changes]")));
document.addEventListener("keydown", (event) => {
  // On a keyboard without Latin letters, the shortcut is on the key where Z would be.
  const isZ = /^[a-z]$/i.test(event.key) ? event.key.toLowerCase() === "z" : event.code === "KeyZ" && event.key > "\u024f";
  if (!isZ || !(event.ctrlKey || event.metaKey) || event.altKey || isTyping(event) || event.defaultPrevented) return;
  event.preventDefault();
  if (!event.repeat) queueShortcut(event.shiftKey ? "redo" : "undo");
});
on("click", "[data-undoes]", ({ dataset }) => queueShortcut(dataset.undoes));

const saved = sessionStorage.getItem(SAVED_OUTCOME);
sessionStorage.removeItem(SAVED_OUTCOME);
if (saved) offer(JSON.parse(saved));
