// Opens and closes the viewer as the address says, and steps through the grid's tiles.
import { openHelp } from "../../core/dialogs.js";
import { emit, isTyping, on, onKeys } from "../../core/events.js";
import { address, replaceParameters, resultParameters, withChanges, withVersion, push } from "../grid/address.js";
import { scrollToTile, firstVisibleTile, neighbour, saveScrollPosition, idOf, indexOf, tiles } from "../grid/grid.js";
import { resultInfo } from "../grid/results.js";
import { isSelected, openDialog, toggle } from "../grid/selection.js";
import { startEditor } from "../editor/editor.js";
import { focusQuery } from "../query_box.js";
import { fill, latestSignal, request, requestText } from "../../core/requests.js";
import { choose, startAnnotations } from "./annotations.js";
import { showCloud } from "./cloud.js";
import "./fields.js";
import { showFlat } from "./flat.js";
import { paintLighting } from "./lighting.js";
import { showVideo } from "./video.js";

export const viewer = document.getElementById("viewer");
const STAGES = { image: showFlat, video: showVideo, lidar: showCloud };
const SHOWN_PARAMETERS = ["hide", "hide_source", "confidence"];
const nextRequest = latestSignal();
const nextLifetime = latestSignal();
let wanted = null;
let stage = null;
let afterClosing = null;

const tileShown = () =>
  tiles().find(({ dataset }) => dataset.id === wanted?.asset && (!dataset.object || dataset.object === wanted.object));
const viewerUrl = (asset) => `assets/${encodeURIComponent(asset)}/?${withVersion({ q: resultInfo().query })}`;
const whatAddressWants = () => ({ asset: address().get("asset"), object: address().get("object") ?? "", query: resultInfo().query });

export function openTile(tile) {
  saveScrollPosition();
  push(withChanges({ asset: tile.dataset.id, object: tile.dataset.object }), { overGrid: true });
  followAddress();
}

export async function followAddress() {
  const next = whatAddressWants();
  if (!next.asset) return close();
  if (next.asset === wanted?.asset && next.object === wanted.object && next.query === wanted.query) return;
  wanted = next;
  try {
    show(await requestText(viewerUrl(next.asset), { signal: nextRequest() }));
  } catch (error) {
    if (error.name !== "AbortError") {
      replaceParameters({ asset: "", object: "" });
      close();
    }
    throw error;
  }
}

function show(html) {
  const scrolled = document.getElementById("details")?.scrollTop;
  const lifetime = nextLifetime();
  fill(viewer, html);
  if (!viewer.open) viewer.showModal();
  viewer.focus();
  const [element, tile] = [document.getElementById("stage"), tileShown()];
  document.getElementById("details").scrollTop = scrolled;
  if (tile) document.getElementById("viewer-place").textContent = `No. ${(indexOf(tile) + 1).toLocaleString("en")}`;
  if (tile) viewer.querySelector("[data-steps='-1']").disabled = !indexOf(tile);
  if (tile) viewer.querySelector("[data-steps='1']").disabled = !tile.nextElementSibling && !tile.dataset.next;
  stage = STAGES[element.dataset.type]?.(element, lifetime) ?? null;
  startAnnotations(stage);
  startEditor(stage, lifetime);
  choose(wanted.object);
  paintLighting();
  paintSelection();
}

function close() {
  if (!wanted) return;
  const tile = tileShown();
  wanted = stage = null;
  nextRequest();
  nextLifetime();
  viewer.close();
  viewer.replaceChildren();
  tile?.firstElementChild.focus({ preventScroll: true });
  if (tile) scrollToTile(tile);
  afterClosing?.();
  afterClosing = null;
  emit("viewer-closed");
}

/** Returns the neighbour of a result without a tile, such as a point of the map. One outside the view leads into the grid. */
async function askForNeighbour(by) {
  const tile = idShown();
  const asked = withChanges({ tile, unit: tile.includes(":") ? "object" : "asset", backward: by < 0 }, resultParameters());
  const dataset = await (await request(`neighbour/?${asked}`)).json();
  return dataset.is_shown ? dataset.id && { dataset } : firstVisibleTile();
}

async function step(by) {
  const [shown, from] = [wanted, tileShown()];
  const tile = await (from ? neighbour(from, by) : askForNeighbour(by));
  if (!tile || !wanted || (!from && wanted !== shown)) return;
  if (tile.isConnected) scrollToTile(tile);
  replaceParameters({ asset: tile.dataset.id, object: tile.dataset.object });
  followAddress();
}

function paintSelection() {
  const box = document.getElementById("viewer-selects");
  if (box) box.checked = isSelected(idShown());
}

const assetShown = () => document.getElementById("stage").dataset.asset;
const isCrop = () => address().get("mode") === "objects" && wanted.object;
const idShown = () => (tileShown() ? idOf(tileShown()) : isCrop() ? `${wanted.asset}:${wanted.object}` : wanted.asset);

viewer.addEventListener("close", () => {
  if (!wanted || viewer.open) return;
  const shown = Object.fromEntries(SHOWN_PARAMETERS.map((name) => [name, address().getAll(name)]));
  if (history.state?.overGrid) {
    addEventListener("popstate", () => replaceParameters(shown), { once: true });
    history.back();
  } else {
    replaceParameters({ asset: "", object: "" });
    close();
  }
});
viewer.addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || !isTyping(event)) return;
  event.preventDefault();
  event.target.closest("form")?.querySelector("[data-dismisses]")?.click();
  viewer.focus();
});
viewer.addEventListener("htmx:configRequest", ({ detail }) => (detail.parameters.q = resultInfo().query));
document.addEventListener("selection", paintSelection);
document.addEventListener("undo-ended", async () => {
  const shown = wanted;
  if (!shown) return;
  try {
    const html = await requestText(viewerUrl(shown.asset), { part: "details" });
    if (wanted === shown) fill("#details", html);
  } catch (error) {
    if (error.name !== "Refusal") throw error;
    if (wanted === shown) viewer.close(); // The undo has moved the asset to the trash.
  }
});
on("click", "[data-steps]", ({ dataset }) => step(Number(dataset.steps)));
on("click", "[data-extracts-log]", () => openDialog("extract-frames", { ids: assetShown(), mode: "" }));
on("click", "[data-zooms]", ({ dataset }) => stage?.zoom(Number(dataset.zooms)));
on("change", "#viewer-selects", () => toggle(idShown()));
on("click", "[data-copies-asset]", () => openDialog("python", { ids: assetShown(), mode: "", sort: "" }));
on("click", "[data-deletes-asset]", () => openDialog("delete", { ids: assetShown() }));
document.addEventListener("assets-deleted", () => viewer.close());
onKeys(viewer, {
  ArrowLeft: () => step(-1),
  ArrowUp: () => step(-1),
  ArrowRight: () => step(1),
  ArrowDown: () => step(1),
  x: () => toggle(idShown()),
  "+": () => stage?.zoom(1),
  "=": () => stage?.zoom(1),
  "-": () => stage?.zoom(-1),
  0: () => stage?.zoom(0),
  " ": () => stage?.play?.(),
  ",": () => stage?.stepFrames?.(-1),
  ".": () => stage?.stepFrames?.(1),
  "?": openHelp,
  "/": () => {
    afterClosing = focusQuery;
    viewer.close();
  },
});
