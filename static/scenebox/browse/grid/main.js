// Joins the parts of the grid's page: clicks on tiles, keys, Back, and changes to the data.
import { on, onKeys } from "../../core/events.js";
import { followAddress, openTile, viewer } from "../viewer/viewer.js";
import { scrollToTile, columns, firstVisibleTile, neighbour, saveScrollPosition, startGrid } from "./grid.js";
import { followPanel, loadPanel } from "./panel.js";
import "./pictures.js";
import { isStale, reload, start } from "./results.js";
import { clearSelection, toggleTile } from "./selection.js";
import { paintToolbar } from "./toolbar.js";

let hasDataChanged = false;

const focusedTile = () => document.activeElement.closest(".tile");

async function move(step) {
  const from = focusedTile();
  const tile = from ? await neighbour(from, step()) : firstVisibleTile();
  tile?.firstElementChild.focus({ preventScroll: true });
  if (tile) scrollToTile(tile);
}

function reloadIfChanged() {
  if (!hasDataChanged || viewer.open) return;
  hasDataChanged = false;
  saveScrollPosition();
  reload();
}

on("click", ".tile", (tile, event) => {
  const isOnBox = event.target.type === "checkbox";
  const selects = isOnBox || event.shiftKey || event.ctrlKey || event.metaKey;
  if (tile.dataset.key && !selects) return saveScrollPosition(); // A frame's link leads to another page.
  if (!isOnBox) event.preventDefault();
  if (selects) toggleTile(tile, event.shiftKey);
  else openTile(tile);
});
onKeys(null, {
  ArrowLeft: () => move(() => -1),
  ArrowRight: () => move(() => 1),
  // Without a tile in focus, these two scroll as on any page.
  ArrowUp: () => Boolean(focusedTile()) && move(() => -columns()),
  ArrowDown: () => Boolean(focusedTile()) && move(columns),
  Escape: clearSelection,
  x: ({ shiftKey }) => {
    const tile = focusedTile() ?? document.querySelector(".tile:hover");
    if (tile) toggleTile(tile, shiftKey);
  },
});

document.addEventListener("results", () => {
  paintToolbar();
  loadPanel();
  startGrid();
  followAddress();
});
document.addEventListener("data-changed", () => {
  hasDataChanged = true;
  reloadIfChanged();
});
document.addEventListener("viewer-closed", reloadIfChanged);
addEventListener("popstate", () => (isStale() ? reload() : (paintToolbar(), followPanel(), followAddress())));
start();
