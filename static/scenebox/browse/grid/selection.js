// Keeps the selection across scrolling and reloading. It is some assets or, with `all`, all matches of a query except some.
import { emit, on } from "../../core/events.js";
import { showToast } from "../../core/messages.js";
import { fill, requestText } from "../../core/requests.js";
import { resultParameters, withVersion } from "./address.js";
import { idsByIndex, indexOf, tiles } from "./grid.js";
import { resultInfo } from "./results.js";

const bar = document.getElementById("selection");
const MAX_PICKED = Number(bar.dataset.most);
const KEY = `scenebox-selection:${location.pathname}${withVersion()}`;
const kept = JSON.parse(sessionStorage.getItem(KEY)) ?? {};
let all = kept.all ?? null;
let ids = new Set(kept.ids);
let anchor = null;

const formatNumber = (number) => Number(number).toLocaleString("en");
const count = () => (all === null ? ids.size : Math.max(0, Number(resultInfo().count) - ids.size));
export const isSelected = (id) => ids.has(id) !== (all !== null);

export function clearSelection() {
  if (!ids.size && all === null) return false;
  replace(null, new Set());
}

export function toggle(id) {
  choose([id], !isSelected(id));
}

/** With `toRange`, every tile from the one that was toggled before takes this one's new state. */
export function toggleTile(tile, toRange) {
  const index = indexOf(tile);
  const [first, last] = [toRange ? (anchor ?? index) : index, index].sort((a, b) => a - b);
  const range = Array.from({ length: last - first + 1 }, (_, offset) => idsByIndex.get(first + offset));
  choose(range.filter(Boolean), !isSelected(tile.dataset.id));
  anchor = index;
}

export async function openDialog(action, selection) {
  const form = { ...Object.fromEntries(resultParameters()), q: resultInfo().query, ...selection };
  const fields = [...document.querySelectorAll(".facet")].map((facet) => ["f", facet.dataset.field]);
  const entries = [...Object.entries(form).filter(([name]) => name !== "f"), ...fields];
  fill("#dialog", await requestText(`dialogs/${action}/`, { form: entries }));
}

function choose(some, selected) {
  const next = new Set(ids);
  for (const id of some) selected === (all === null) ? next.add(id) : next.delete(id);
  if (next.size > MAX_PICKED) showToast(`At most ${formatNumber(MAX_PICKED)} assets can be picked one by one. Use a query for more.`, "error");
  replace(all, next.size > MAX_PICKED ? ids : next);
}

function replace(query, newIds) {
  [all, ids] = [query, newIds];
  if (all !== null && !count()) [all, ids] = [null, new Set()];
  sessionStorage.setItem(KEY, JSON.stringify({ all, ids: [...ids] }));
  paint();
}

function paint() {
  for (const tile of tiles()) {
    tile.lastElementChild.checked = tile.classList.toggle("selected", isSelected(tile.dataset.id));
  }
  bar.hidden = !count();
  document.body.classList.toggle("is-selecting", !bar.hidden);
  const isWhole = all !== null && !ids.size;
  document.getElementById("selected-count").textContent = `${isWhole ? "All " : ""}${formatNumber(count())} selected`;
  Object.assign(bar.querySelector("[data-selects-all]"), {
    hidden: isWhole || !Number(resultInfo().count),
    textContent: `Select all ${formatNumber(resultInfo().count)} matching`,
  });
  emit("selection");
}

document.addEventListener("tiles", paint);
document.addEventListener("results", () => {
  anchor = null;
  if (all === null || all === resultInfo().query) return;
  clearSelection();
  showToast("The query has changed, so “all matching” is no longer selected.", "");
});
document.addEventListener("selection-used", clearSelection);
on("click", "#clears-selection", clearSelection);
on("click", "[data-selects-all]", () => replace(resultInfo().query, new Set()));
on("click", "[data-acts]", ({ dataset }) => openDialog(dataset.acts, { ids: [...ids].join(" "), all: all === null ? "" : "1" }));
on("click", "[data-acts-on-view]", ({ dataset }) => openDialog(dataset.actsOnView, { all: "1" }));
