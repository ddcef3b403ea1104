// Sends the viewer's edits in order. Each is kept in the browser until the server has answered, so it outlasts a reload.
// The server knows an edit by its key, which makes sending one twice harmless.
import { emit } from "../../core/events.js";
import { request } from "../../core/requests.js";
import { listLocal, writeLocal } from "./storage.js";

const STORAGE_START = "edit:";
const CHANGE_HEADER = "SceneBox-Change";
const TIMEOUT = 20_000;
const FIRST_PAUSE = 500;
const LONGEST_PAUSE = 8_000;

/** An edit has a `key`, its `asset` and that one's `name`, the `url` and `form` to post, and a `refusal` if it got one. */
const edits = listLocal(STORAGE_START).sort((first, second) => first.order - second.order);
let failure = "";
let isSending = false;
let wakeUp = null;

export const waitingEdits = () => edits.filter((edit) => !edit.refusal);
export const refusedEdits = () => edits.filter((edit) => edit.refusal);
/** Returns why the first waiting edit has not got through, or "" unless that has been tried in vain. */
export const currentFailure = () => failure;
export const newKey = () => [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0")).join("");

const store = (edit) => writeLocal(STORAGE_START + edit.key, edit);

function remove(edit) {
  if (edits.includes(edit)) edits.splice(edits.indexOf(edit), 1);
  writeLocal(STORAGE_START + edit.key, null);
}

export function send(edit) {
  edits.push(Object.assign(edit, { order: Math.max(Date.now(), (edits.at(-1)?.order ?? 0) + 1) }));
  store(edit);
  emit("outbox-changed");
  sendWaiting();
}

export function discard(...unwanted) {
  unwanted.forEach(remove);
  if (!waitingEdits().length) failure = "";
  emit("outbox-changed");
}

export const retryNow = () => wakeUp?.();

/** Returns why the edit has to be sent again, or "" once the server has taken or refused it. */
async function post(edit) {
  try {
    const age = Math.round((Date.now() - edit.order) / 1_000);
    const { headers } = await request(edit.url, { form: { ...edit.form, key: edit.key, age }, signal: AbortSignal.timeout(TIMEOUT) });
    remove(edit);
    emit("edit-saved", { ...edit, changeId: headers.get(CHANGE_HEADER) });
  } catch (error) {
    if (!error.code || error.code === "unavailable") return error.message;
    if (edits.includes(edit)) store(Object.assign(edit, { refusal: { code: error.code, message: error.message } }));
    emit("edit-refused", edit);
  }
  return "";
}

export async function sendWaiting() {
  if (isSending || !waitingEdits().length) return;
  isSending = true;
  for (let pause = FIRST_PAUSE; waitingEdits().length; ) {
    const reason = await post(waitingEdits()[0]);
    failure = waitingEdits().length ? reason : "";
    emit("outbox-changed");
    if (failure) await new Promise((resolve) => setTimeout((wakeUp = resolve), pause));
    pause = failure ? Math.min(pause * 2, LONGEST_PAUSE) : FIRST_PAUSE;
  }
  isSending = false;
  emit("data-changed");
}

/** Resolves to true when no edit waits any more, or to false when one cannot be sent. */
export async function allSent() {
  while (waitingEdits().length && !failure) {
    await new Promise((resolve) => document.addEventListener("outbox-changed", resolve, { once: true }));
  }
  return !failure;
}

addEventListener("online", retryNow);
addEventListener("beforeunload", (event) => waitingEdits().length && event.preventDefault());
