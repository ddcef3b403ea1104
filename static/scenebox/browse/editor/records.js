// Holds the shown asset's annotations: those that the server last sent, with the edits that it has not sent back yet on top.
import { emit } from "../../core/events.js";
import { fill, latestSignal, requestText } from "../../core/requests.js";
import { resultInfo } from "../grid/results.js";
import { chosenId, repaintShapes } from "../viewer/annotations.js";
import { colourOf } from "./classes.js";
import { drawShape } from "./drawing.js";
import { discard, newKey, send, waitingEdits } from "./outbox.js";

const ID_CHARACTERS = 20;
const IDLE_CHECK_MILLISECONDS = 50;
const nextRefresh = latestSignal();
const byId = (id) => document.getElementById(id);

/** This has the shown asset's `id`, `name`, `digest`, `width` and `height`. It is null unless it can be edited. */
export let asset = null;
let [saved, current, serverShapes, shownShapes] = [new Map(), new Map(), new Map(), new Map()];
/** These edits are saved, but no list that was asked for afterwards has arrived. */
let unconfirmed = [];
/** While a shape is dragged, this has its `id` and the `record` that it would get. */
let preview = null;
let lastChosen = null;
let lastList = "";
let isBusy = () => false;

export const getRecord = (id) => current.get(id);
export const listRecords = () => [...current.values()];
export const isVisible = ({ id }) => Boolean(shownShapes.get(id)?.matches(":not(.unshown, .other-frame)"));
export const targetSource = () => byId("target-source").value;
const isHere = (edit) => edit.asset === asset?.id;

export function openRecords(shown, busyCheck) {
  [asset, isBusy] = [shown, busyCheck];
  nextRefresh();
  readRecords();
  if (unconfirmed.some(isHere)) refresh();
}

export function closeRecords() {
  [asset, saved, current] = [null, new Map(), new Map()];
  nextRefresh();
}

export function readRecords() {
  const records = JSON.parse(byId("records")?.textContent ?? "[]");
  saved = new Map(records.map((record) => [record.id, record]));
  current = new Map(saved);
  serverShapes = new Map([...(byId("shapes")?.children ?? [])].map((shape) => [shape.dataset.id, shape]));
  shownShapes = new Map(serverShapes);
  lastList = "";
  applyEdits();
}

function applyEdits() {
  const before = current;
  current = new Map(saved);
  for (const { id, effect } of [...unconfirmed, ...waitingEdits()].filter(isHere)) {
    if (!effect) current.delete(id);
    else if (effect.type || current.has(id)) current.set(id, { ...current.get(id), ...effect });
  }
  for (const id of new Set([...before.keys(), ...current.keys()])) {
    if (before.get(id) !== current.get(id) || id === chosenId()) drawRecord(id);
  }
  repaintShapes();
  emit("records-changed");
}

/** Shows an annotation as a drag would leave it. Null ends that. */
export function showPreview(next) {
  const { id } = next ?? preview ?? {};
  preview = next;
  if (id && asset) drawRecord(id);
}

function drawRecord(id) {
  const record = preview?.id === id ? preview.record : current.get(id);
  // The server shrinks the picture of a large mask, which is too coarse to paint on.
  const isSaved = record === saved.get(id) && !(record?.geometry.mask && id === chosenId());
  const isAsServed = record && (isSaved || !record.geometry.bbox || !asset.width);
  const [old, shape] = [shownShapes.get(id), isAsServed ? serverShapes.get(id) : record && drawShape(record, asset)];
  byId("annotation-list").querySelector(`[data-id="${CSS.escape(id)}"]`)?.toggleAttribute("hidden", !record);
  if (shape === old) return;
  if (old && shape) shape.classList.toggle("chosen", old.classList.contains("chosen"));
  if (old) old.replaceWith(...(shape ? [shape] : []));
  else if (shape) byId("shapes").append(shape);
  shownShapes.set(id, shape);
}

/** Reads the annotations again. They are put in place once nothing is being dragged, clicked or typed. */
export async function refresh() {
  if (!asset || waitingEdits().some(isHere)) return;
  const [signal, confirmed] = [nextRefresh(), unconfirmed.filter(isHere)];
  const url = `assets/${asset.id}/objects/?${new URLSearchParams({ q: resultInfo().query })}`;
  // If this fails, the page still shows its own edits, and the server checks the next one against what it has.
  const html = await requestText(url, { signal }).catch(() => null);
  while (!signal.aborted && isBusy()) await new Promise((resume) => setTimeout(resume, IDLE_CHECK_MILLISECONDS));
  if (signal.aborted || html === null || (html === lastList && !confirmed.length)) return;
  unconfirmed = unconfirmed.filter((edit) => !confirmed.includes(edit));
  const list = byId("annotation-list");
  const [scrolled, focused] = [list.querySelector(".objects")?.scrollTop, list.querySelector(":focus")?.dataset.id];
  fill(list, html);
  list.querySelector(".objects")?.scrollTo(0, scrolled);
  if (focused) list.querySelector(`[data-id="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
  lastList = html;
}

/** `effect` has the parts that the edit gives the annotation `id`. It is null for a deletion. */
function queue(key, route, id, form, effect) {
  send({ key, asset: asset.id, name: asset.name, url: `assets/${asset.id}/${route}/`, form: { ...form, digest: asset.digest }, id, effect });
  return id;
}

function queueNew(route, form, parts) {
  const [key, source] = [newKey(), targetSource()];
  const id = key.slice(0, ID_CHARACTERS);
  const effect = { attributes: {}, ...parts, id, source, confidence: null, isPrediction: false };
  return queue(key, route, id, { ...form, label_source: source }, effect);
}

const describeSeen = (record, ...parts) => JSON.stringify(Object.fromEntries(parts.map((part) => [part, record[part]])));

export function addRecord({ type, geometry, frame = null }, label) {
  const form = { label, geometry: JSON.stringify(geometry), frame: frame ?? "" };
  const attributes = frame === null ? {} : { frame: `${frame}` };
  return queueNew("add-object", form, { type, geometry, frame, attributes, label, colour: colourOf(label) });
}

export function acceptRecord(prediction) {
  return queueNew(`objects/${prediction.id}/accept`, { seen: describeSeen(prediction, "label", "geometry") }, prediction);
}

/** Changes the `label` or the `geometry`. `record` is what the user saw, against which the server checks. */
export function changeRecord(record, changes) {
  const form = { ...changes, seen: describeSeen(record, ...Object.keys(changes)) };
  if (changes.geometry) form.geometry = JSON.stringify(changes.geometry);
  queue(newKey(), `objects/${record.id}/change`, record.id, form, changes.label ? { ...changes, colour: colourOf(changes.label) } : changes);
}

/** Sets an attribute to what has been typed, or with null removes it. */
export function changeAttribute(record, field, value, kind = "auto") {
  const attributes = { ...record.attributes, [field]: value };
  if (value === null) delete attributes[field];
  const form = { field, kind, seen: describeSeen(record, "attributes"), ...(value === null ? { remove: 1 } : { value }) };
  queue(newKey(), `objects/${record.id}/change`, record.id, form, { attributes });
}

export function deleteRecord(record) {
  queue(newKey(), `objects/${record.id}/delete`, record.id, { seen: describeSeen(record, "label", "geometry", "attributes") }, null);
}

/** Says whether an edit was refused for somebody else's, which the page now shows. */
export const canInsist = (edit) => isHere(edit) && edit.refusal.code === "conflict" && !edit.effect?.type && edit.form.digest === asset.digest && current.has(edit.id);

export function insist(edit) {
  const seen = describeSeen(current.get(edit.id), ...Object.keys(JSON.parse(edit.form.seen)));
  discard(edit);
  send({ ...edit, key: newKey(), form: { ...edit.form, seen }, refusal: null });
}

document.addEventListener("annotation-chosen", () => {
  const masks = [lastChosen, (lastChosen = chosenId())].filter((id) => current.get(id)?.geometry.mask);
  masks.forEach(drawRecord);
  if (masks.length) repaintShapes();
});
document.addEventListener("outbox-changed", () => asset && applyEdits());
document.addEventListener("edit-saved", ({ detail }) => {
  unconfirmed.push(detail);
  if (isHere(detail)) refresh();
});
document.addEventListener("edit-refused", ({ detail }) => isHere(detail) && refresh());
document.addEventListener("undo-ended", () => {
  unconfirmed = [];
  nextRefresh(); // The viewer reads all details again, and an older list must not follow them.
});
// Whoever comes back from another tab or window sees what has been done there.
addEventListener("focus", refresh);
