// Joins the parts with which curators edit annotations in the viewer: the toolbar, its keys, and what happens on leaving.
import { emit, on, onKeys } from "../../core/events.js";
import { showToast } from "../../core/messages.js";
import { address } from "../grid/address.js";
import { choose, chosenId, unhide } from "../viewer/annotations.js";
import { currentClass, learnColours, paintClass, pickByKey, pickClass, startClasses, tidyLabel } from "./classes.js";
import { paintForm, saveField } from "./form.js";
import { clamp } from "./geometry.js";
import { allSent, sendWaiting } from "./outbox.js";
import { findCounterpart, isAcceptable, listUnlabelled } from "./predictions.js";
import { paintProblems } from "./problems.js";
import * as records from "./records.js";
import * as tools from "./tools.js";

const TOOL_KEYS = { v: "select", b: "box", p: "polygon", l: "polyline", k: "keypoints", m: "brush", e: "eraser" };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const LONGEST_STEP_PIXELS = 24;
const HINTS = {
  select: "Pick a tool to draw, or click a shape to change it.",
  box: "Drag from one corner to the other.",
  polygon: "Click each corner, and finish with Enter.",
  polyline: "Click each point, and finish with Enter.",
  keypoints: "Click each point. Enter starts the next object.",
  brush: "Paint. Enter starts the next mask.",
  eraser: "Drag over a mask to erase.",
};
const FIELDS = "#class, #annotation [data-shows] input:not(.new-attribute *)";
const viewer = document.getElementById("viewer");
const byId = (id) => document.getElementById(id);
const chosenRecord = () => records.getRecord(chosenId());
const { state } = tools;
let stage = null;
let pickedSource = null;
let repeats = 0;
/** Accepting chooses the new label, but the next annotation is still the one after the prediction. */
let accepted = {};

export function startEditor(shownStage, lifetime) {
  paintProblems();
  if (!byId("toolbar")) return;
  stage = shownStage;
  const { width, height } = viewer.querySelector(".sheet")?.dataset ?? {};
  const asset = { id: byId("stage").dataset.asset, ...byId("toolbar").dataset, width: Number(width), height: Number(height) };
  if ([...byId("target-source").options].some(({ value }) => value === pickedSource)) byId("target-source").value = pickedSource;
  records.openRecords(asset, () => Boolean(state.gesture || viewer.querySelector("[data-is-typed]:focus, #details:active")));
  if (byId("guides")) tools.startTools(stage);
  startClasses();
  lifetime.addEventListener("abort", stopEditor);
}

function stopEditor() {
  tools.endGesture();
  const [{ id, name }, draft, typed] = [records.asset, state.draft, findTyped()?.value];
  for (const input of viewer.querySelectorAll("[data-is-typed]")) delete input.dataset.isTyped;
  tools.stopTools();
  records.closeRecords();
  stage = null;
  // A message would go with the viewer's content, which is replaced next. If the same asset comes back, so does its draft.
  setTimeout(() => {
    if (draft && records.asset?.id !== id) showToast(`The ${draft.type} on ${name} is not finished, and so not saved. It waits there in this tab.`, "warning");
    else if (typed) showToast(`“${typed}” was typed but not entered, and so not saved on ${name}.`, "warning");
  });
}

const findTyped = () => [...viewer.querySelectorAll("[data-is-typed], .new-attribute input, #classifies input")].find((input) => input.value);

function describeNextStep(record) {
  if (state.draft?.geometry) return "Type its class, or press a number key, to save it.";
  if (record && isAcceptable(record)) return "A prediction. Press a to accept it as a label.";
  if (!byId("guides")) return "Choose an annotation to change its class or attributes.";
  if (record && state.tool === "box") return "A class that you pick now goes to this annotation. Drag to draw the next.";
  return record?.geometry.bbox && state.tool === "select" ? "Drag it or its handles. A number key sets its class." : HINTS[state.tool];
}

function paint() {
  if (!records.asset) return;
  const [record, { tool, draft }] = [chosenRecord(), state];
  const isPainting = Boolean(byId("guides")) && (tool === "brush" || tool === "eraser");
  for (const button of viewer.querySelectorAll("[data-tool]")) button.ariaPressed = button.dataset.tool === tool;
  if (byId("guides")) byId("stage").dataset.draws = tool;
  Object.assign(byId("brush-size"), { hidden: !isPainting, value: state.brushPixels });
  const hint = describeNextStep(record);
  if (byId("tool-hint").textContent !== hint) byId("tool-hint").textContent = byId("tool-hint").title = hint;
  const shown = { finish: draft?.points || (record && (isPainting || tool === "keypoints")), discard: draft, "remove-point": tools.activeVertex() };
  for (const button of byId("editor-status").querySelectorAll("button")) button.hidden = !shown[button.dataset.command];
  paintClass(record && !record.isPrediction ? record.label : currentClass);
  paintForm();
  tools.drawGuides();
}

function accept() {
  const prediction = chosenRecord();
  if (!prediction || !isAcceptable(prediction)) return false;
  const { label, isEqual } = findCounterpart(prediction);
  unhide(prediction.label);
  choose(isEqual ? label.id : records.acceptRecord(prediction));
  accepted = { label: chosenId(), prediction: prediction.id };
}

function acceptAll() {
  const predictions = listUnlabelled();
  if (predictions.length) unhide(predictions[0].label);
  for (const prediction of predictions) records.acceptRecord(prediction);
  showToast(`Accepted ${predictions.length} of the shown predictions. Those that overlap a label are left to you.`);
}

const COMMANDS = {
  accept,
  "accept-all": acceptAll,
  finish: tools.finish,
  discard: () => tools.setDraft(null),
  "remove-point": tools.removeActiveVertex,
  replace() {
    const prediction = chosenRecord();
    const { label } = findCounterpart(prediction);
    records.changeRecord(label, { label: prediction.label, geometry: prediction.geometry });
    choose(label.id);
  },
  delete() {
    const record = chosenRecord();
    if (!record) return false;
    choose(null);
    records.deleteRecord(record);
  },
};

function pressDelete({ repeat }) {
  if (repeat || state.gesture) return;
  if (state.draft) return tools.removeLastPoint();
  return tools.activeVertex() ? tools.removeActiveVertex() : COMMANDS.delete();
}

/** Takes back one thing at a time. The viewer closes when there is none, or only the object that it was opened for. */
function pressEscape() {
  if (state.gesture) state.gesture.cancel();
  else if (state.draft) tools.setDraft(null);
  else if (chosenRecord() && chosenId() !== address().get("object")) choose(null);
  else if (byId("guides") && state.tool !== "select") tools.pickTool("select");
  else return false;
}

function pressArrow({ key, shiftKey, repeat }) {
  if (!shiftKey || !byId("guides")) return false;
  repeats = repeat ? repeats + 1 : 0;
  const step = Math.max(1, Math.round(Math.min(repeats, LONGEST_STEP_PIXELS) * stage.pixel()));
  return tools.nudge(ARROWS[key].map((direction) => direction * step));
}

function stepAnnotations({ shiftKey }) {
  const ids = [...viewer.querySelectorAll(".objects > button:not(.unshown, [hidden])")].map((row) => row.dataset.id);
  const index = ids.indexOf(chosenId() === accepted.label ? accepted.prediction : chosenId());
  if (ids.length) choose(ids.at(shiftKey ? Math.max(index, 0) - 1 : (index + 1) % ids.length));
  accepted = {};
}

function resizeBrush(factor) {
  const { min, max } = byId("brush-size");
  state.brushPixels = clamp(state.brushPixels * factor, Number(min), Number(max));
  paint();
}

function commit(input, isEntered) {
  const wasTyped = input.dataset.isTyped;
  delete input.dataset.isTyped;
  if (!records.asset) return;
  if (input.id !== "class") wasTyped && saveField(input);
  else if (wasTyped || isEntered) pickClass(input.value);
}

const KEYS = {
  ...Object.fromEntries(Object.entries(TOOL_KEYS).map(([key, tool]) => [key, () => tools.pickTool(tool)])),
  ...Object.fromEntries([..."123456789"].map((key) => [key, () => pickByKey(Number(key))])),
  ...Object.fromEntries(Object.keys(ARROWS).map((key) => [key, pressArrow])),
  a: ({ shiftKey }) => (shiftKey ? acceptAll() : accept()),
  c: () => byId("class").focus(),
  g: () => byId("classifies").elements.label.focus(),
  h: ({ shiftKey }) => tools.stepHandles(shiftKey ? -1 : 1),
  n: stepAnnotations,
  "[": () => resizeBrush(0.8),
  "]": () => resizeBrush(1.25),
  Enter: ({ target }) => !target.matches("button, a, summary") && Boolean(byId("guides")) && tools.pressEnter(),
  Delete: pressDelete,
  Backspace: pressDelete,
  Escape: pressEscape,
};
onKeys(viewer, Object.fromEntries(Object.entries(KEYS).map(([key, handle]) => [key, (event) => Boolean(records.asset) && handle(event)])));
// All the steps made while Shift is held are one change.
document.addEventListener("keyup", ({ key }) => key === "Shift" && state.tool === "select" && tools.endGesture());
addEventListener("blur", tools.endGesture);

on("click", "[data-tool]", ({ dataset }) => tools.pickTool(dataset.tool));
on("click", "#viewer [data-command]", ({ dataset }) => COMMANDS[dataset.command]());
// The keys go on working after a click, unless it has put the focus into a field.
on("click", "#toolbar button, #viewer [data-command], .attributes button", () => document.activeElement.matches("input") || viewer.focus());
// The first of two clicks may have removed its button, and the second would then hit whatever has moved there.
on("click", "#details button, #editor-status button", (_, event) => event.detail > 1 && (event.stopPropagation(), event.preventDefault()), true);
on("input", "#brush-size", ({ value }) => resizeBrush(Number(value) / state.brushPixels));
on("change", "#target-source", ({ value }) => {
  pickedSource = value;
  paint();
});
on("change", "#toolbar select", () => viewer.matches(":has(#toolbar select:hover)") && viewer.focus());

on("focusin", FIELDS, (input) => input.readOnly || input.select());
on("input", FIELDS, (input) => (input.dataset.isTyped = "1"));
on("change", FIELDS, (input) => document.hasFocus() && commit(input));
on("focusout", FIELDS, (input) => document.hasFocus() && commit(input));
on("keydown", FIELDS, (input, event) => {
  if (event.isComposing) return;
  // While a shape waits for its class, a number key picks one here too, unless a class's name starts with that digit.
  const isDigit = /^[1-9]$/.test(event.key) && ![...byId("classes").options].some(({ value }) => value.startsWith(event.key));
  const isKeyOfClass = isDigit && state.draft?.geometry && input.id === "class" && !input.value && pickByKey(Number(event.key)) !== false;
  if (event.key === "Escape") delete input.dataset.isTyped;
  else if (event.key === "Enter") commit(input, true);
  else if (!isKeyOfClass) return;
  event.preventDefault();
  event.stopPropagation();
  viewer.focus();
  paint();
}, true);
on("submit", "#classifies", (form, event) => {
  const label = tidyLabel(form.elements.label.value);
  const classification = { type: "classification", geometry: {}, frame: null, label };
  event.preventDefault();
  form.reset();
  if (!label) return;
  if (findCounterpart(classification).isEqual) return showToast(`It is classified as “${label}” already.`, "warning");
  unhide(label);
  records.addRecord(classification, label);
});

document.addEventListener("class-picked", ({ detail: label }) => {
  const record = chosenRecord();
  tools.endGesture();
  if (label && state.draft?.geometry) tools.complete(state.draft);
  else if (label && record && !record.isPrediction && record.label !== label) records.changeRecord(record, { label });
  paint();
});
document.addEventListener("annotation-chosen", () => {
  state.activeHandle = -1;
  paint();
});
document.addEventListener("shapes-replaced", () => records.asset && records.readRecords());
document.addEventListener("records-changed", () => {
  learnColours(records.listRecords());
  paint();
});
document.addEventListener("tools-changed", paint);
document.addEventListener("viewer-closed", () => (state.tool = "select"));
document.addEventListener("edit-saved", ({ detail: { effect, changeId, name } }) => {
  if (!effect && changeId) emit("change-made", { id: changeId, action: `Delete an annotation on ${name}` });
});

// Undo concerns an unfinished shape first. Otherwise it must not overtake the edit that it is meant for.
document.addEventListener("before-undo", ({ detail: { direction, conditions } }) => {
  const isLocal = direction === "undo" && Boolean(state.gesture || state.draft);
  if (isLocal) state.gesture ? state.gesture.cancel() : tools.removeLastPoint();
  const explain = (isSent) => isSent || showToast("Edits can be undone once they are saved.", "warning");
  conditions.push(!isLocal && allSent().then(explain));
});
addEventListener("beforeunload", (event) => {
  tools.endGesture();
  if (records.asset && (state.draft || findTyped())) event.preventDefault();
}, true);

paintProblems();
sendWaiting();
