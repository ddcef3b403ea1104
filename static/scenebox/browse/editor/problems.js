// Says whether all edits are saved. One that is not stays on the screen, also after the viewer closes, until it is dealt with.
import { currentFailure, discard, refusedEdits, retryNow, waitingEdits } from "./outbox.js";
import { canInsist, insist } from "./records.js";

const panel = Object.assign(document.createElement("div"), { id: "unsaved", role: "alert" });
let hasEdited = false;
let painted = "";

function createNotice(text, actions) {
  const notice = Object.assign(document.createElement("div"), { className: "notice error row" });
  notice.append(Object.assign(document.createElement("span"), { textContent: text }));
  for (const [name, act] of Object.entries(actions)) {
    if (act) notice.append(Object.assign(document.createElement("button"), { className: "button small", textContent: name, onclick: act }));
  }
  return notice;
}

export function paintProblems() {
  const [waiting, refused, failure] = [waitingEdits(), refusedEdits(), currentFailure()];
  const saveState = document.getElementById("save-state");
  hasEdited ||= waiting.length > 0;
  if (saveState) {
    saveState.textContent = failure || refused.length ? "Not saved" : waiting.length ? "Saving…" : hasEdited ? "Saved" : "";
    saveState.className = failure || refused.length ? "failure" : "quiet";
  }
  const parent = document.querySelector("#viewer[open] #stage") ?? document.body;
  if (panel.parentElement !== parent) parent.append(panel);

  // An alert is read out each time that it is built, and a button that is replaced loses its click.
  const summary = JSON.stringify([failure, failure && waiting.length, refused.map((edit) => [edit.key, canInsist(edit)])]);
  if (summary === painted) return;
  painted = summary;
  const notices = refused.map((edit) =>
    createNotice(`An edit of ${edit.name} was not saved. ${edit.refusal.message}`, {
      "Save mine anyway": canInsist(edit) && (() => insist(edit)),
      Dismiss: () => discard(edit),
    }),
  );
  if (failure) {
    const count = waiting.length === 1 ? "1 edit is" : `${waiting.length} edits are`;
    const text = `${count} not saved yet. ${failure} This browser keeps what you do, and goes on trying.`;
    notices.unshift(createNotice(text, { "Try now": retryNow, "Give up": () => discard(...waitingEdits()) }));
  }
  panel.replaceChildren(...notices);
}

for (const name of ["outbox-changed", "records-changed", "viewer-closed"]) document.addEventListener(name, paintProblems);
