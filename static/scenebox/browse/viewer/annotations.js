// Filters the annotations, and marks the one that is chosen. A shape and its row in the list share their `data-id`.
import { on } from "../../core/events.js";
import { address, replaceParameters, withVersion } from "../grid/address.js";
import { fill, latestSignal, requestText } from "../../core/requests.js";
import { editBox } from "./box_handles.js";

const MAX_CAPTIONS = 24;
const nextSignal = latestSignal();
const byId = (id) => document.getElementById(id);
const everyOne = () => [...document.querySelectorAll("#shapes .shape, .objects > button")];
let stage = null;

export function startAnnotations(shownStage, chosenId) {
  stage = shownStage;
  paint();
  choose(chosenId);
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

async function choose(id) {
  const signal = nextSignal();
  const [first] = mark("chosen", id);
  if (!first) return byId("annotation")?.replaceChildren();
  stage?.reveal?.(first);
  const { asset, evaluation } = byId("stage").dataset;
  fill("#annotation", await requestText(`assets/${asset}/objects/${id}/?${withVersion(evaluation && { evaluation })}`, { signal }));
  const form = byId("annotation").firstElementChild;
  form.scrollIntoView({ block: "nearest" });
  if (form.elements.x?.readOnly === false && first.matches(".shape")) editBox(first, form, signal);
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

// After an edit the server sends the details again, and the shapes with them.
on("htmx:afterSwap", "#details", (details) => {
  const fresh = byId("new-shapes");
  if (!fresh) return;
  nextSignal();
  byId("shapes")?.replaceChildren(...fresh.children);
  fresh.remove();
  stage?.readShapes?.();
  paint();
  if (!details.contains(document.activeElement)) byId("viewer").focus();
});
