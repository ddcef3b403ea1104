// Clicks and drags in the sidebar become edits of the query's text.
import { debounced, on } from "../../core/events.js";
import { fill, latestSignal, requestText } from "../../core/requests.js";
import { address, withVersion } from "./address.js";
import "./field_picker.js";
import { saveScrollPosition } from "./grid.js";
import { resultInfo, editQuery, navigate } from "./results.js";

const sidebar = document.getElementById("sidebar");
const VALUES_FOUND = 30;
const facetOf = (element) => element.closest(".facet");
const findFacet = (field) => [...sidebar.querySelectorAll(".facet")].find((facet) => facet.dataset.field === field);
const fields = () =>
  address().has("f") ? address().getAll("f").filter(Boolean) : [...sidebar.querySelectorAll(".facet")].map((facet) => facet.dataset.field);
/** For each field whose list has been expanded or searched, this keeps the limit and the text through every edit. */
const lists = new Map();
const nextSignals = new Map();
let focused = null;
let hasNewField = false;

export function addField(name) {
  hasNewField = true;
  setFields([name, ...fields().filter((other) => other !== name)]);
}

function setFields(names) {
  for (const field of lists.keys()) if (!names.includes(field)) lists.delete(field);
  saveScrollPosition();
  return navigate({ f: names.length ? names : [""], at: address().get("at") });
}

function edit(element, changes) {
  return editQuery({ field: facetOf(element).dataset.field, ...changes });
}

/** Notes how a facet's values are to be listed. Without a limit, the list is the short one again. */
function setListing(facet, limit) {
  const containing = facet.querySelector("[data-finds-values]")?.value ?? "";
  if (limit || containing) lists.set(facet.dataset.field, { limit: Number(limit) || VALUES_FOUND, containing });
  else lists.delete(facet.dataset.field);
}

async function listValues(field) {
  if (!nextSignals.has(field)) nextSignals.set(field, latestSignal());
  const { query } = resultInfo();
  const [lasso, mode] = ["lasso", "mode"].map((name) => address().get(name) ?? "");
  const html = await requestText(`facet/?${withVersion({ q: query, lasso, mode, field, ...lists.get(field) })}`, { signal: nextSignals.get(field)() });
  const values = findFacet(field)?.querySelector(".values");
  if (values && query === resultInfo().query) fill(values, html);
}

function showSidebar(isOpen) {
  document.getElementById("shows-sidebar").ariaExpanded = sidebar.classList.toggle("open", isOpen);
}

on("click", ".value", (row, event) => {
  const { value, dataset } = row.firstElementChild;
  if (!event.altKey || dataset.edit !== "toggle") return;
  event.preventDefault();
  focused = [facetOf(row).dataset.field, value];
  edit(row, { edit: "exclude", value });
});
on("change", "input[data-edit]", (box) => {
  focused = [facetOf(box).dataset.field, box.value];
  edit(box, { edit: box.dataset.edit, value: box.value }).catch((error) => {
    box.checked = box.defaultChecked;
    throw error;
  });
});
on("click", "button[data-edit]", (button) => edit(button, { edit: "clear" }));
on("submit", ".range", (form, event) => {
  event.preventDefault();
  edit(form, { edit: "range", ...Object.fromEntries(new FormData(form)) });
});
on("click", "[data-removes-field]", (button) => setFields(fields().filter((name) => name !== facetOf(button).dataset.field)));
on("click", "[data-lists-values]", (button) => {
  setListing(facetOf(button), button.dataset.listsValues);
  listValues(facetOf(button).dataset.field);
});
const listValuesSoon = debounced(listValues, 150);
on("input", "[data-finds-values]", (box) => {
  setListing(facetOf(box));
  listValuesSoon(facetOf(box).dataset.field);
});

on("pointerdown", ".bins", (bins, down) => {
  if (down.button) return;
  const all = [...bins.children];
  const { left, width } = bins.getBoundingClientRect();
  const indexAt = ({ clientX }) => Math.max(0, Math.min(all.length - 1, Math.floor(((clientX - left) / width) * all.length)));
  const before = all.filter((bin) => bin.matches(".chosen"));
  const under = (event) => all.slice(Math.min(indexAt(down), indexAt(event)), Math.max(indexAt(down), indexAt(event)) + 1);
  const light = (chosen) => {
    for (const bin of all) bin.classList.toggle("chosen", chosen.includes(bin));
    bins.classList.toggle("has-range", chosen.length > 0);
  };
  bins.setPointerCapture(down.pointerId);
  bins.onpointermove = (event) => light(under(event));
  bins.onpointercancel = () => light(before);
  bins.onlostpointercapture = () => (bins.onpointermove = bins.onpointerup = null);
  bins.onpointerup = (event) => {
    const chosen = under(event);
    const isUndoing = chosen.length === 1 && before.length === 1 && chosen[0] === before[0];
    edit(bins, isUndoing ? { edit: "range" } : { edit: "range", start: chosen[0].dataset.start, end: chosen.at(-1).dataset.end });
  };
});

document.addEventListener("facets-request", ({ detail }) => {
  if (lists.size) detail.set("lists", JSON.stringify([...lists].map(([field, { limit, containing }]) => [field, limit, containing])));
});
document.addEventListener("facets", () => {
  // A list may have been expanded or searched while the sidebar was on its way.
  for (const [field, { limit, containing }] of lists) {
    const [box, values] = ["[data-finds-values]", ".values"].map((part) => findFacet(field)?.querySelector(part));
    if (!box) continue;
    const isBehind = box.value !== containing.trim() || Number(values.dataset.limit) !== limit;
    box.value = containing;
    box.setSelectionRange(containing.length, containing.length);
    if (isBehind) listValues(field);
  }
  if (hasNewField) sidebar.scrollTo(0, 0);
  hasNewField = false;
  const boxes = [...sidebar.querySelectorAll("input[data-edit]")];
  const same = boxes.find((box) => facetOf(box).dataset.field === focused?.[0] && box.value === focused[1]);
  if (document.activeElement === document.body) same?.focus({ preventScroll: true });
  focused = null;
});

on("click", "#shows-sidebar", () => showSidebar(true));
on("click", "#hides-sidebar", () => showSidebar(false));
// A tap beside the open drawer closes it, and does nothing else.
on("click", "main", (_, event) => {
  if (!sidebar.matches(".open") || sidebar.contains(event.target) || getComputedStyle(sidebar).position !== "fixed") return;
  event.preventDefault();
  event.stopImmediatePropagation();
  showSidebar(false);
}, true);
