// Runs the toolbar's class, and the number keys. A key keeps its class between visits, so that fingers can learn it.
import { emit, on } from "../../core/events.js";
import { request } from "../../core/requests.js";
import { readLocal, writeLocal } from "./storage.js";

const KEY_COUNT = 9;
const STORAGE_NAME = "class-keys";
const NEW_COLOUR = "#ffffff";
const byId = (id) => document.getElementById(id);
const colours = new Map();
let keys = readLocal(STORAGE_NAME) ?? Array(KEY_COUNT).fill("");
let suggestions = { declared: [], attributes: [] };
let isLoaded = false;
let shown = "";

/** New annotations get this class. It is empty until one is picked, since a guess would make wrong labels. */
export let currentClass = "";
export const colourOf = (label) => colours.get(label) ?? NEW_COLOUR;
export const tidyLabel = (text) => text.trim().replace(/\s+/g, " ").normalize("NFC");

export function learnColours(records) {
  const known = colours.size;
  for (const { label, colour, isPrediction } of records) if (!isPrediction) colours.set(label, colour);
  if (colours.size > known) paintSuggestions();
}

export async function startClasses() {
  paintSuggestions();
  if (isLoaded) return;
  isLoaded = true;
  try {
    suggestions = await (await request("suggestions/")).json();
  } catch {
    isLoaded = false; // Classes can still be typed, and the next asset asks again.
    return;
  }
  for (const [label, colour] of suggestions.used) colours.set(label, colour);
  const offered = suggestions.used.length ? suggestions.used.map(([label]) => label) : suggestions.declared;
  // The key of a class that has been renamed must not bring it back.
  keys = keys.map((label) => (offered.includes(label) || colours.has(label) || label === currentClass ? label : ""));
  offered.slice(0, 2 * KEY_COUNT).forEach(giveFreeKey);
  paintSuggestions();
  paintClass(shown);
}

function giveFreeKey(label) {
  if (!keys.includes(label) && keys.includes("")) keys[keys.indexOf("")] = label;
  writeLocal(STORAGE_NAME, keys);
}

function paintSuggestions() {
  const toOptions = (names) => [...new Set(names)].map((name) => new Option("", name));
  byId("classes")?.replaceChildren(...toOptions([...colours.keys(), ...suggestions.declared]));
  byId("attribute-names")?.replaceChildren(...toOptions(suggestions.attributes));
}

function createChip(label, index) {
  const chip = Object.assign(document.createElement("button"), { className: "chip", value: label });
  const swatch = Object.assign(document.createElement("i"), { className: "swatch" });
  chip.append(Object.assign(document.createElement("kbd"), { textContent: index + 1 }), swatch, label);
  return chip;
}

/** Shows a class in the toolbar: that of the chosen annotation, or else that of the next one. */
export function paintClass(label) {
  const [input, chips] = [byId("class"), byId("class-keys")];
  shown = label;
  if (!input) return;
  if (!input.dataset.isTyped) input.value = label;
  Object.assign(byId("class-key"), { value: (label && keys.indexOf(label) + 1) || "", disabled: !label });
  if (chips.dataset.keys !== JSON.stringify(keys)) chips.replaceChildren(...keys.flatMap((each, index) => (each ? createChip(each, index) : [])));
  chips.dataset.keys = JSON.stringify(keys);
  for (const chip of chips.children) {
    chip.ariaCurrent = chip.value === label;
    chip.querySelector(".swatch").style.color = colourOf(chip.value);
  }
}

export function pickClass(text) {
  const label = tidyLabel(text);
  if (label) giveFreeKey((currentClass = label));
  emit("class-picked", label);
}

export const pickByKey = (number) => Boolean(keys[number - 1]) && pickClass(keys[number - 1]);

on("click", "#class-keys button", ({ value }) => pickClass(value));
on("change", "#class-key", ({ value }) => {
  // Two classes swap their keys, so that neither loses one.
  const [from, to] = [keys.indexOf(shown), Number(value) - 1];
  if (from >= 0) keys[from] = keys[to] ?? "";
  if (to >= 0) keys[to] = shown;
  writeLocal(STORAGE_NAME, keys);
  paintClass(shown);
});
