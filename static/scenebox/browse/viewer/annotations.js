// Filters the annotations, and marks the one that is chosen. A shape and its row in the list share their `data-id`.
import { emit, on } from "../../core/events.js";
import { address, replaceParameters, withVersion } from "../grid/address.js";
import { fill, latestSignal, requestText } from "../../core/requests.js";

const MAX_CAPTIONS = 24;
const nextSignal = latestSignal();
const byId = (id) => document.getElementById(id);
const everyOne = () => [...document.querySelectorAll("#shapes .shape, .objects > button")];
let stage = null;
let chosen = null;

export const chosenId = () => chosen;

export function startAnnotations(shownStage) {
  [stage, chosen] = [shownStage, null];
  paint();
}

/** Applies the frame, the filters and the choice to shapes that are new on the page. */
export function repaintShapes() {
  stage?.readShapes?.();
  paint();
  mark("chosen", chosen);
}

/** Lifts the filters that would hide a new annotation of this class. */
export function unhide(label) {
  const without = (name, value) => address().getAll(name).filter((other) => other !== value);
  replaceParameters({ hide: without("hide", label), hide_source: without("hide_source", byId("target-source").value) });
}

function paint() {
  const slider = byId("confidence");
  if (slider) slider.value = Number(address().get("confidence"));
  for (const chip of document.querySelectorAll("[data-toggles]")) {
    chip.ariaPressed = !address().has(chip.dataset.toggles, chip.value);
  }
  applyFilters();
}

function applyFilters() {
  const [labels, sources] = ["hide", "hide_source"].map((name) => new Set(address().getAll(name)));
  const least = Number(byId("confidence")?.value ?? 0);
  for (const element of everyOne()) {
    const { label, source, confidence } = element.dataset;
    const isDoubtful = least > 0 && confidence !== "" && Number(confidence) < least;
    element.classList.toggle("unshown", labels.has(label) || sources.has(source) || isDoubtful);
  }
  if (byId("confidence")) byId("least-confidence").textContent = `≥ ${least.toFixed(2)}`;
  const shown = document.querySelectorAll("#shapes .shape:not(.unshown, .other-frame)").length;
  byId("shapes")?.classList.toggle("is-crowded", shown > MAX_CAPTIONS);
}

function mark(name, id) {
  for (const element of document.querySelectorAll(`#viewer [data-id].${name}`)) element.classList.remove(name);
  const marked = id ? [...document.querySelectorAll(`#viewer [data-id="${CSS.escape(id)}"]`)] : [];
  for (const element of marked) element.classList.add(name);
  return marked;
}

export function choose(id) {
  const [first] = mark("chosen", id);
  const isNew = chosen !== (id || null);
  chosen = id || null;
  if (first && isNew) stage?.reveal?.(first);
  emit("annotation-chosen");
  if (!byId("toolbar")) return showDetails(first && id);
  if (chosen && isNew) byId("annotation").scrollIntoView({ block: "nearest" });
}

/** Shows an annotation to those who cannot edit it. The editor has a form of its own. */
async function showDetails(id) {
  const signal = nextSignal();
  if (!id) return byId("annotation")?.replaceChildren();
  const { asset, evaluation } = byId("stage").dataset;
  fill("#annotation", await requestText(`assets/${asset}/objects/${id}/?${withVersion(evaluation && { evaluation })}`, { signal }));
  byId("annotation").scrollIntoView({ block: "nearest" });
}

on("click", "[data-toggles]", ({ dataset, value, ariaPressed }) => {
  const others = address().getAll(dataset.toggles).filter((other) => other !== value);
  replaceParameters({ [dataset.toggles]: ariaPressed === "true" ? [...others, value] : others });
  paint();
});
on("input", "#confidence", applyFilters);
on("change", "#confidence", ({ value }) => replaceParameters({ confidence: Number(value) }));
on("click", ".objects > button", ({ dataset }) => choose(dataset.id));
on("click", "#annotation [data-dismisses]", () => choose(null));
on("pointerover", "#viewer", (_, { target }) => mark("lit", target.closest("[data-id]")?.dataset.id));
document.addEventListener("shape-tapped", ({ detail }) => choose(detail.closest(".shape")?.dataset.id));
document.addEventListener("choose-annotation", ({ detail }) => choose(detail));

// After an edit the server sends the details again, and the shapes with them.
on("htmx:afterSwap", "#details", () => {
  const fresh = byId("new-shapes");
  if (!fresh) return;
  nextSignal();
  byId("shapes")?.replaceChildren(...fresh.children);
  fresh.remove();
  emit("shapes-replaced");
  repaintShapes();
  if (document.activeElement === document.body) byId("viewer").focus();
});
