// Runs the form of the chosen annotation. Each field is saved when it is left, or on Enter.
import { on } from "../../core/events.js";
import { fill, latestSignal, requestText } from "../../core/requests.js";
import { chosenId } from "../viewer/annotations.js";
import { pickClass, tidyLabel } from "./classes.js";
import { fitToBox, isOutside, round } from "./geometry.js";
import { findCounterpart, isAcceptable, listUnlabelled } from "./predictions.js";
import { asset, changeAttribute, changeRecord, getRecord } from "./records.js";

const BOX_FIELDS = ["x", "y", "width", "height"];
const nextLinks = latestSignal();
const byId = (id) => document.getElementById(id);
const copyOf = (templateId) => byId(templateId).content.firstElementChild.cloneNode(true);
const chosenRecord = () => getRecord(chosenId());

function show(input, value, isReadOnly = false) {
  input.readOnly = isReadOnly;
  if (!input.dataset.isTyped && input.value !== `${value}`) input.value = value;
}

/** Brings the form in line with the chosen annotation. Its fields stay the same elements, and so keep the focus. */
export function paintForm() {
  const [place, record] = [byId("annotation"), chosenRecord()];
  if (!record) return place.replaceChildren();
  if (place.firstElementChild?.dataset.shows !== record.id) {
    place.replaceChildren(copyOf("annotation-form"));
    place.firstElementChild.dataset.shows = record.id;
  }
  const form = place.firstElementChild;
  const { geometry, isPrediction, type, source, confidence } = record;
  show(form.elements.label, record.label);
  form.querySelector(".numbers").hidden = !geometry.bbox;
  geometry.bbox?.forEach((number, index) => show(form.elements[BOX_FIELDS[index]], round(number, 3), !asset.width));
  form.querySelector("[data-summary]").textContent = [
    `${type[0].toUpperCase()}${type.slice(1)} from ${source}`,
    ...(confidence === null ? [] : [`confidence ${round(confidence, 3)}`]),
    ...Object.entries(geometry.cuboid ?? {}).map(([name, numbers]) => `${name} ${numbers.map((number) => round(number, 3)).join(" / ")}`),
  ].join(", ");
  paintAttributes(form.querySelector(".attributes"), record);
  form.querySelector("[data-warns]").hidden = !isPrediction;
  paintAccepting(form, record);
  if (byId("annotation-list").querySelector(`[data-id="${CSS.escape(record.id)}"]`)) loadLinks(form.querySelector("[data-links]"), record);
}

function paintAttributes(list, { attributes }) {
  for (const row of [...list.children]) if (!Object.hasOwn(attributes, row.dataset.name)) row.remove();
  const rows = new Map([...list.children].map((row) => [row.dataset.name, row]));
  for (const [name, text] of Object.entries(attributes)) {
    const row = rows.get(name) ?? list.appendChild(copyOf("attribute-row"));
    row.dataset.name = row.querySelector("span").textContent = name;
    row.querySelector("button").ariaLabel = `Remove the attribute ${name}`;
    show(row.querySelector("input"), text);
  }
}

function paintAccepting(form, record) {
  const { label, isEqual } = isAcceptable(record) ? findCounterpart(record) : {};
  const count = isAcceptable(record) ? listUnlabelled().length : 0;
  const [accepts, replaces, acceptsAll] = ["accept", "replace", "accept-all"].map((name) => form.querySelector(`[data-command=${name}]`));
  Object.assign(accepts, { hidden: !isAcceptable(record), disabled: isEqual, textContent: isEqual ? "Accepted" : "Accept as a label" });
  Object.assign(replaces, { hidden: !label || isEqual, textContent: `Replace the “${label?.label}”` });
  Object.assign(acceptsAll, { hidden: count < 2, textContent: `Accept all ${count} new ones` });
}

/** Fetches the links that other apps offer for an annotation, which needs it to be saved. */
async function loadLinks(place, record) {
  if (place.hidden || place.dataset.isAsked) return;
  place.dataset.isAsked = "1";
  const html = await requestText(`assets/${asset.id}/objects/${record.id}/`, { signal: nextLinks() }).catch(() => "");
  const links = Object.assign(document.createElement("template"), { innerHTML: html }).content.querySelector("[data-links]");
  if (links && place.isConnected) fill(place, links.innerHTML);
}

function saveNumber(input, record) {
  const [index, number] = [BOX_FIELDS.indexOf(input.name), Number(input.value.trim().replace(",", ".") || NaN)];
  const bbox = record.geometry.bbox.with(index, number);
  if (number === round(record.geometry.bbox[index], 3)) return "";
  if (!Number.isFinite(number)) return `“${input.value}” is not a number, so it was not saved.`;
  if (index > 1 && number <= 0) return `The ${input.name} must be above zero, so it was not saved.`;
  if (isOutside({ bbox }, record.geometry, asset)) {
    return `With ${input.name} = ${number} it would leave the picture, which is ${asset.width} × ${asset.height}, so that was not saved.`;
  }
  changeRecord(record, { geometry: fitToBox(record.geometry, bbox, asset) });
  return "";
}

function saveNewAttribute(form, record) {
  const { field, value, kind } = form.elements;
  const [name, text, chosenKind] = [field.value.trim().normalize("NFC"), value.value, kind.value];
  if (!name || (!text && chosenKind !== "text")) return;
  [field.value, value.value, kind.value] = ["", "", "auto"];
  changeAttribute(record, name, text, chosenKind);
}

/** Only its own field relabels a prediction. A number key that is meant for a label must not change a model's result. */
function relabelPrediction(record, label) {
  if (label && label !== record.label) changeRecord(record, { label });
}

/** Saves what has been typed into one of the form's fields. */
export function saveField(input) {
  const [form, record] = [input.form, chosenRecord()];
  if (!record || form.dataset.shows !== record.id) return;
  const attribute = input.closest("[data-name]")?.dataset.name;
  let problem = "";
  if (attribute !== undefined) input.value === record.attributes[attribute] || changeAttribute(record, attribute, input.value);
  else if (input.name === "label") record.isPrediction ? relabelPrediction(record, tidyLabel(input.value)) : pickClass(input.value);
  else if (BOX_FIELDS.includes(input.name)) problem = saveNumber(input, record);
  Object.assign(form.querySelector("[data-errors]"), { textContent: problem, hidden: !problem });
  paintForm();
}

on("submit", "#annotation form", (_, event) => event.preventDefault());
on("click", "#annotation .attributes button", (button) => changeAttribute(chosenRecord(), button.parentElement.dataset.name, null));
on("focusout", "#annotation .new-attribute", (row, { relatedTarget }) => {
  if (!row.contains(relatedTarget) && document.hasFocus() && chosenRecord()?.id === row.closest("form").dataset.shows) saveNewAttribute(row.closest("form"), chosenRecord());
});
on("keydown", "#annotation .new-attribute :is(input, select)", (input, event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  if (input.name === "field" && !input.form.elements.value.value) input.form.elements.value.focus();
  else saveNewAttribute(input.form, chosenRecord());
});
