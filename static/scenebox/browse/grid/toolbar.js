// Runs the controls above the grid. Each shows what the address says.
import { on } from "../../core/events.js";
import { input } from "../query_box.js";
import { address, replaceParameters, withChanges } from "./address.js";
import { preservingScroll, saveScrollPosition } from "./grid.js";
import { resultInfo, navigate, togglePredictions } from "./results.js";
import { addField } from "./sidebar.js";

const results = document.getElementById("results");
const [size, direction, overlays] = ["tile-size", "sort-direction", "shows-overlays"].map((id) => document.getElementById(id));
const USUAL_SIZE = 190;

export function paintToolbar() {
  const parameters = address();
  const { order } = resultInfo();
  const sort = order ?? parameters.get("sort") ?? "";
  for (const button of document.querySelectorAll(".segments [data-view]")) {
    button.ariaPressed = button.value === (parameters.get("mode") ?? "").replace("assets", "");
  }
  const name = document.getElementById("sort-name");
  name.textContent = sort.replace(/^-/, "").replace(/`((?:[^`]|``)+)`/g, (_, key) => key.replaceAll("``", "`")) || "Sort";
  name.parentElement.title = sort ? `Sorted by ${name.textContent}` : "Sort";
  Object.assign(direction, { hidden: !sort || Boolean(order), ariaPressed: sort.startsWith("-") });
  overlays.ariaPressed = !results.classList.toggle("hides-overlays", parameters.has("plain"));
  document.getElementById("shows-predictions")?.setAttribute("aria-pressed", Boolean(resultInfo().predictions));
  size.value = Number(parameters.get("size")) || USUAL_SIZE;
  if (parameters.has("size")) showSize();
  else results.style.removeProperty("--chosen-tile");
}

function showSize() {
  results.style.setProperty("--chosen-tile", `${size.value}px`);
}

on("submit", "#search", (_, event) => {
  event.preventDefault();
  navigate({ q: input.value });
});
on("click", "[data-view]", ({ dataset, value }) => navigate({ [dataset.view]: value }));
on("change", "#sensor", async ({ value }) => {
  saveScrollPosition();
  await navigate({ sensor: value, at: address().get("at") });
  document.getElementById("sensor")?.focus({ preventScroll: true });
});
on("click", "[data-navigates]", ({ dataset }) => navigate(Object.fromEntries(new URLSearchParams(dataset.navigates))));
on("click", "[data-toggles-predictions]", togglePredictions);
on("click", "[data-picks-field]", (button) => {
  button.closest("dialog").close();
  if (button.closest("[data-picks-for]").dataset.picksFor === "sort") navigate({ sort: button.value });
  else addField(button.value);
});
// An evaluation's objects have further fields to offer.
document.addEventListener("htmx:configRequest", ({ detail }) => {
  const { evaluation } = resultInfo();
  if (evaluation && detail.path.includes("/fields/?")) detail.parameters.evaluation = evaluation;
});
direction.addEventListener("click", () => {
  const sort = address().get("sort");
  navigate({ sort: sort.startsWith("-") ? sort.slice(1) : `-${sort}` });
});
overlays.addEventListener("click", () => {
  replaceParameters({ plain: address().has("plain") ? "" : "1" });
  paintToolbar();
});
size.addEventListener("input", () => {
  preservingScroll(showSize);
  dispatchEvent(new Event("resize"));
});
size.addEventListener("change", () => replaceParameters({ size: size.value }));
on("click", "[data-takes-query]", ({ value }) => {
  const version = address().get("version");
  location.assign(`${value}?${new URLSearchParams({ q: resultInfo().shown, ...(version && { set: version }) })}`);
});
on("htmx:configRequest", "[data-sends-view]", (_, { detail }) => {
  const parameters = withChanges({ q: resultInfo().query });
  for (const [name, value] of parameters) detail.formData.append(name, value);
});
on("toggle", ".saved-views details[open]", (renaming) => renaming.querySelector("input").select(), true);
