// Keeps the selection across scrolling, reloading, edits and other queries. It holds assets, objects, frames or sequences:
// those that were picked one by one and, with `all`, the matches of its own `query` except some.
import { emit, on } from "../../core/events.js";
import { showToast } from "../../core/messages.js";
import { fill, latestSignal, request, requestText } from "../../core/requests.js";
import { address, resultParameters, withVersion } from "./address.js";
import { idOf, idsByIndex, indexOf, tiles } from "./grid.js";
import { navigate, resultInfo } from "./results.js";

const bar = document.getElementById("selection");
const MAX_PICKED = Number(bar.dataset.most);
const KEY = `scenebox-selected:${location.pathname}${withVersion()}`;
const NOTHING = { unit: "asset", evaluation: "", query: "", all: false, picked: [], excepted: [], count: 0 };
const UNITS = {
  asset: { mode: "", title: "Assets" },
  object: { mode: "objects", title: "Crops" },
  frame: { mode: "frames", title: "Frames", holds: "with every sensor" },
  sequence: { mode: "sequences", title: "Sequences", holds: "with every frame and sensor" },
};
const nextSignal = latestSignal();
let { current, previous } = JSON.parse(sessionStorage.getItem(KEY)) ?? { current: NOTHING, previous: null };
let [picked, excepted] = [new Set(current.picked), new Set(current.excepted)];
// Where `all` is about another query than the grid's, only the server knows which tiles it holds.
let confirmed = new Set();
let elsewhere = 0;
let needsCheck = true;
let anchor = null;

const formatNumber = (number) => Number(number).toLocaleString("en");
const shownQuery = () => resultInfo().shown ?? resultInfo().query;
const shownUnit = () => Object.keys(UNITS).find((unit) => UNITS[unit].mode === address().get("mode")) ?? "asset";
const shownCount = () => Number(resultInfo()[shownUnit() === "object" ? "objects" : "count"]);
const unitOf = (id) => id.match(/^(frame|sequence)\//)?.[1] ?? (id.includes(":") ? "object" : "asset");
/** An evaluation has objects of its own, which cannot share a selection with any others. */
const kindOf = (unit) => ({ unit, evaluation: (unit === "object" && resultInfo().evaluation) || "" });
const holds = (unit) => current.unit === unit && current.evaluation === kindOf(unit).evaluation;
const isAllShown = () => current.all && current.query === shownQuery() && holds(shownUnit());
const isEmpty = () => !current.all && !picked.size;
const isInQuery = (id) => current.all && (isAllShown() || confirmed.has(id));
export const isSelected = (id) => holds(unitOf(id)) && (picked.has(id) || (isInQuery(id) && !excepted.has(id)));

/** Clears the selection and offers it back, or returns false if there is none. */
export function clearSelection() {
  if (isEmpty()) return false;
  replace(NOTHING);
  offerBack("The selection is cleared.");
}

export function selectShown() {
  if (!shownCount()) return;
  const losesSome = elsewhere > 0;
  replace({ ...NOTHING, ...kindOf(shownUnit()), query: shownQuery(), all: true, count: shownCount() });
  if (losesSome) offerBack("This replaces the earlier selection.");
}

export function toggle(id) {
  choose([id], !isSelected(id));
}

/** With `toRange`, every tile from the one that was toggled before takes this one's new state. */
export function toggleTile(tile, toRange) {
  const index = indexOf(tile);
  const [first, last] = [toRange ? (anchor ?? index) : index, index].sort((a, b) => a - b);
  const range = Array.from({ length: last - first + 1 }, (_, offset) => idsByIndex.get(first + offset));
  choose(range.filter(Boolean), !isSelected(idOf(tile)));
  anchor = index;
}

export async function openDialog(action, selection) {
  const form = { ...Object.fromEntries(resultParameters()), q: shownQuery(), ...selection };
  const fields = [...document.querySelectorAll(".facet")].map((facet) => ["f", facet.dataset.field]);
  const entries = [...Object.entries(form).filter(([name]) => name !== "f"), ...fields];
  fill("#dialog", await requestText(`dialogs/${action}/`, { form: entries }));
}

/** Returns the selection as the server's `SelectionForm` reads it. */
function toFields() {
  const { unit, all, query } = current;
  const [ids, also] = (all ? [excepted, picked] : [picked, []]).map((some) => [...some].join(" "));
  const q = !all && holds(unit) && resultInfo().count ? shownQuery() : query;
  return { q, unit, ids, also, all: all ? "1" : "", mode: UNITS[unit].mode };
}

export const selectionFields = () => (isEmpty() ? null : toFields());
const ask = async (url, fields, signal) => (await request(url, { form: withVersion({ ...toFields(), ...fields }), signal })).json();

function choose(some, selected) {
  const unit = unitOf(some[0]);
  if (!holds(unit)) {
    const hadSome = !isEmpty();
    replace({ ...NOTHING, ...kindOf(unit) });
    if (hadSome) offerBack("This starts a new selection.");
  }
  const changed = some.filter((id) => isSelected(id) !== selected);
  const [newPicked, newExcepted] = [new Set(picked), new Set(excepted)];
  for (const id of changed) {
    if (!selected) newPicked.delete(id);
    if (!selected && current.all) newExcepted.add(id);
    if (selected) newExcepted.delete(id);
    if (selected && !isInQuery(id)) newPicked.add(id);
  }
  if (Math.max(newPicked.size, newExcepted.size) > MAX_PICKED) {
    showToast(`At most ${formatNumber(MAX_PICKED)} ${unit}s can be picked one by one. Use a query for more.`, "error");
    return paint();
  }
  [picked, excepted] = [newPicked, newExcepted];
  current = { ...current, query: current.all ? current.query : shownQuery(), count: current.count + (selected ? 1 : -1) * changed.length };
  if (needsCheck) check(); // The answer that is on its way would be out of date.
  else if (!current.count) return replace(NOTHING, false);
  save();
}

function replace(selection, keepsPrevious = true) {
  if (keepsPrevious && !isEmpty()) previous = current;
  current = selection;
  [picked, excepted] = [new Set(current.picked), new Set(current.excepted)];
  [elsewhere, needsCheck] = [0, false];
  confirmed = new Set();
  nextSignal();
  save();
}

function bringBack() {
  replace(previous);
  check();
}

function offerBack(message) {
  const button = Object.assign(document.createElement("button"), { className: "button small", textContent: "Bring it back" });
  button.addEventListener("click", () => {
    document.getElementById("toast").hidePopover();
    bringBack();
  });
  showToast(message, "", [button]);
}

/** Asks how many are selected by now, how many of them the grid leaves out, and which of its tiles are among them. */
async function check() {
  const signal = nextSignal();
  needsCheck = !isEmpty();
  if (isEmpty()) return;
  if (isAllShown() && !picked.size && !excepted.size) return settle(shownCount(), shownCount());
  const isComparable = holds(shownUnit()) && resultInfo().count;
  const asked = isComparable && current.all ? [...idsByIndex.values()].slice(-MAX_PICKED) : [];
  const answer = await ask("selection/", isComparable ? { shown: shownQuery(), tiles: asked.join(" ") } : {}, signal);
  confirmed = new Set(answer.tiles.filter((id) => !picked.has(id)));
  settle(answer.count, answer.shown);
}

function settle(count, shown) {
  if (!count) return replace(NOTHING);
  current = { ...current, count };
  [elsewhere, needsCheck] = [count - shown, false];
  save();
}

function save() {
  current = { ...current, picked: [...picked], excepted: [...excepted] };
  sessionStorage.setItem(KEY, JSON.stringify({ current, previous }));
  paint();
}

function paint() {
  for (const tile of tiles()) {
    tile.lastElementChild.checked = tile.classList.toggle("selected", isSelected(idOf(tile)));
  }
  const { unit, evaluation, count, all } = current;
  bar.hidden = isEmpty();
  document.body.classList.toggle("is-selecting", !bar.hidden);
  const fillsGrid = holds(shownUnit()) && count - elsewhere === shownCount();
  const isWhole = fillsGrid && !elsewhere;
  const noun = unit !== "asset" || shownUnit() !== "asset" ? ` ${unit}${count === 1 ? "" : "s"}` : "";
  document.getElementById("selected-count").textContent = `${isWhole && all ? "All " : ""}${formatNumber(count)}${noun} selected`;
  const where = unit === shownUnit() ? `${formatNumber(elsewhere)} not in this view` : `in ${UNITS[unit].title}`;
  document.getElementById("selected-elsewhere").textContent = [UNITS[unit].holds, elsewhere && where].filter(Boolean).join(" · ");
  document.getElementById("shows-selection").hidden = isWhole;
  Object.assign(bar.querySelector("[data-selects-all]"), {
    hidden: fillsGrid || !shownCount(),
    textContent: `Select all ${formatNumber(shownCount())} matching`,
  });
  const actsOn = unit === "object" ? "object" : "asset";
  for (const button of bar.querySelectorAll("[data-for]")) button.hidden = button.dataset.for !== actsOn || Boolean(evaluation);
  document.getElementById("restores-selection").hidden = !previous;
  emit("selection");
}

document.addEventListener("results", () => {
  anchor = null;
  needsCheck = true;
});
document.addEventListener("tiles", () => {
  paint();
  if (needsCheck || (current.all && !isAllShown())) check();
});
document.addEventListener("selection-used", () => replace(NOTHING));
// An edit may change what the selection's query matches, so the server has listed its members under a new query.
document.addEventListener("selection-listed", ({ detail }) => {
  const ticked = tiles().map(idOf).filter(isSelected);
  replace({ ...current, query: detail.query, picked: [], excepted: [] }, false);
  confirmed = new Set(ticked);
  paint();
  check();
});
on("click", "#clears-selection", clearSelection);
on("click", "#restores-selection", bringBack);
on("click", "#shows-selection", async () => {
  const { query } = await ask("selection/query/");
  const cleared = Object.fromEntries([...resultParameters().keys()].filter((name) => !["f", "version", "sensor"].includes(name)).map((name) => [name, ""]));
  await navigate({ ...cleared, q: query, mode: toFields().mode });
});
on("click", "[data-selects-all]", selectShown);
on("click", "[data-acts]", ({ dataset }) => openDialog(dataset.acts, toFields()));
on("click", "[data-acts-on-view]", ({ dataset }) => openDialog(dataset.actsOnView, selectionFields() ?? { all: "1", unit: resultInfo().per ?? "" }));
