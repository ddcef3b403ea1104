// Opens the panel that the address names beside the grid, loads it anew with each result, and emits "panel".
import { emit, on } from "../../core/events.js";
import { fill, latestSignal, requestText } from "../../core/requests.js";
import { address, replaceParameters, withChanges } from "./address.js";
import { preservingScroll } from "./grid.js";
import { navigate, reload, resultInfo } from "./results.js";

const [panel, content, top] = ["panel", "panel-content", "top"].map((id) => document.getElementById(id));
const tabs = [...panel.querySelectorAll(".segments button")];
const nextSignal = latestSignal();
let shownName = "";

const wantedName = () => tabs.map(({ dataset }) => dataset.opensPanel).find((name) => name === address().get("panel")) ?? "";

/** At the top of the page, a panel pushes the grid down. Further down, the tiles in sight stay where they are. */
const changeLayout = (change) => (scrollY && document.getElementById("grid") ? preservingScroll(change) : change());

function showNote(text) {
  content.replaceChildren(Object.assign(document.createElement("p"), { className: "quiet", textContent: text }));
}

function showTabs(name) {
  if (name === shownName) return;
  shownName = name;
  for (const tab of tabs) tab.ariaPressed = tab.dataset.opensPanel === name;
  showNote("Loading…");
  panel.hidden = !name;
}

export async function loadPanel() {
  const signal = nextSignal();
  showTabs(wantedName());
  if (!shownName) return;
  const { query, shown } = resultInfo();
  const typed = () => content.querySelector("input[type=search]");
  const typedBefore = typed()?.value;
  content.ariaBusy = true;
  try {
    const html = await requestText("panel/", { form: withChanges({ q: query, shown }), signal });
    const typedSince = typed()?.value !== typedBefore && typed().value;
    changeLayout(() => fill(content, html));
    if (typedSince && typed()) typed().value = typedSince;
    watchJob(content, loadPanel);
    emit("panel");
  } catch (error) {
    if (error.name !== "Refusal") throw error;
    showNote(error.message);
  }
  content.ariaBusy = false;
}

/** Shows the panel that the address names, where the results have stayed the same. */
export function followPanel() {
  if (wantedName() === shownName) return;
  changeLayout(() => showTabs(wantedName()));
  dispatchEvent(new Event("resize")); // The grid may have another number of columns now.
  loadPanel();
}

/** Calls `resume` once the job that this part waits for has succeeded. Left to itself, htmx would reload the page. */
function watchJob(part, resume) {
  const holder = part?.querySelector("[data-awaits]");
  holder?.addEventListener("htmx:beforeOnLoad", (event) => {
    if (!event.detail.xhr.getResponseHeader("HX-Refresh")) return;
    event.preventDefault();
    event.target.remove();
    if (holder.isConnected) resume();
  });
}

document.addEventListener("results", () => {
  const order = document.getElementById("order");
  if (order) htmx.process(order);
  watchJob(order, reload);
});
on("click", "[data-opens-panel]", async (button) => {
  const { opensPanel: name, changes } = button.dataset;
  button.closest("dialog")?.close();
  if (changes) return navigate({ panel: name, ...Object.fromEntries(new URLSearchParams(changes)) });
  replaceParameters({ panel: name });
  followPanel();
  if (name && getComputedStyle(panel).position !== "sticky") scrollTo(0, 0);
});
new ResizeObserver(() => panel.style.setProperty("--top", `${top.offsetHeight}px`)).observe(top);
