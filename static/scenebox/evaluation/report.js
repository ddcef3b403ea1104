// Loads the parts of an evaluation's page. Its controls write to the address, and the parts that depend on them follow.
import "../browse/query_box.js";
import { debounced, on } from "../core/events.js";
import { fill, latestSignal, requestText } from "../core/requests.js";

const RETRY_DELAY = 500;
const STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const scope = document.getElementById("scope");
const slider = document.getElementById("confidence");
const choices = new URLSearchParams(location.search);
const parts = [...document.querySelectorAll("[data-part]")].map((element) => ({ element, nextSignal: latestSignal() }));
const changed = new Set();

async function load(part) {
  const { element, nextSignal } = part;
  element.ariaBusy = true;
  try {
    fill(element, await requestText(`${element.dataset.part}?${choices}`, { part: element.id, signal: nextSignal() }));
  } catch (error) {
    if (error.name === "AbortError") return;
    element.replaceChildren(Object.assign(document.createElement("p"), { className: "notice error", role: "alert", textContent: error.message }));
  }
  if (element.querySelector("[data-retries]")) return setTimeout(load, RETRY_DELAY, part);
  // The matrix is one stop for the Tab key, however many cells it has.
  element.querySelectorAll(".matrix a").forEach((cell, place) => (cell.tabIndex = place ? -1 : 0));
  element.ariaBusy = false;
}

const applySoon = debounced(() => {
  history.replaceState(null, "", `?${choices}`);
  for (const part of parts) if (part.element.dataset.depends.split(" ").some((name) => changed.has(name))) load(part);
  changed.clear();
}, 60);

function choose(name, value) {
  if (value) choices.set(name, value);
  else choices.delete(name);
  if (name === "confidence") {
    slider.value = value;
    slider.nextElementSibling.value = slider.valueAsNumber.toFixed(2);
  }
  changed.add(name);
  applySoon();
}

on("input", "[data-chooses]", ({ name, value }) => choose(name, value));
on("click", "button[data-chooses]", ({ name, value }) => choose(name, value));
on("click", "[data-confidence].mark", ({ dataset }, event) => {
  event.preventDefault();
  choose("confidence", dataset.confidence);
});
on("keydown", ".matrix a", (link, event) => {
  const [down, across] = STEPS[event.key] ?? [];
  if (down === undefined || event.altKey) return;
  event.preventDefault();
  const { rows } = link.closest("table");
  let [row, column] = [link.closest("tr").rowIndex, link.parentElement.cellIndex];
  while (rows[(row += down)]?.cells[(column += across)]) {
    // Going up or down enters every row that has a cell, so that each cell can be reached.
    const distance = (cell) => Math.abs(cell.parentElement.cellIndex - column);
    const next = across ? rows[row].cells[column].querySelector("a") : [...rows[row].querySelectorAll("a")].sort((a, b) => distance(a) - distance(b))[0];
    if (!next) continue;
    [link.tabIndex, next.tabIndex] = [-1, 0];
    return next.focus();
  }
});

on("change", "#scope select", () => scope.requestSubmit());
scope.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of choices) if (!formData.has(name) && name !== "chosen") formData.set(name, value);
});
// After Back, a browser would show the choices that were made on leaving, above figures of the earlier ones.
addEventListener("pageshow", () => scope.reset());
parts.forEach(load);
