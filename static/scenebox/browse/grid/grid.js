// The endless grid. It loads pages in both directions, drops distant ones, and keeps its position in the address.
import { emit, debounced } from "../../core/events.js";
import { latestSignal, parseHtml, requestText } from "../../core/requests.js";
import { address, replaceParameters, withChanges, resultParameters } from "./address.js";
import { resultInfo, isStale } from "./results.js";

export const LOOK_AHEAD = 1_200;
const MAX_TILES = 600;
const PAUSE_AFTER_FAILURE = 3_000;
const nextSignal = latestSignal();
let grid, signal, loading;
let failedAt = -Infinity;

/** Holds the id of every tile that was ever loaded for these results. */
export const idsByIndex = new Map();
export const tiles = () => [...(grid?.children ?? [])];
/** Returns the id of the tile's asset, `ASSET:ANNOTATION` for a crop, or the key of a frame or a sequence. */
export const idOf = ({ dataset }) => dataset.key ?? (dataset.object ? `${dataset.id}:${dataset.object}` : dataset.id);
export const indexOf = (tile) => Number(tile.dataset.index);
export const columns = () => getComputedStyle(grid).gridTemplateColumns.split(" ").length;

const topEdge = () => Math.max(...[".bar", "#top"].map((name) => document.querySelector(name).getBoundingClientRect().bottom));

export function firstVisibleTile() {
  const edge = topEdge();
  return tiles().find((tile) => tile.getBoundingClientRect().top + tile.offsetHeight / 2 > edge);
}

export function scrollToTile(tile) {
  const { top, bottom } = tile.getBoundingClientRect();
  scrollBy(0, Math.min(0, top - topEdge() - 8) || Math.max(0, bottom - innerHeight + 108));
}

/** Returns the tile that is `step` positions further on, and loads it if need be. */
export async function neighbour(tile, step) {
  const find = () => grid.children[indexOf(tile) + step - indexOf(grid.firstElementChild)];
  if (!find()) await loading;
  if (!find()) await loadMore(step > 0);
  return find();
}

/** Makes a change to the layout, and scrolls so that the tile at the top stays there. */
export function preservingScroll(change) {
  const anchor = grid && firstVisibleTile();
  const before = anchor?.getBoundingClientRect().top;
  change();
  if (!grid) return;
  // A tile keeps its column, however many before it are loaded.
  for (const tile of grid.querySelectorAll(":scope > [style]")) tile.removeAttribute("style");
  grid.firstElementChild.style.gridColumnStart = (indexOf(grid.firstElementChild) % columns()) + 1;
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - before);
}

export function saveScrollPosition() {
  if (!grid || isStale()) return;
  const index = indexOf(firstVisibleTile() ?? grid.lastElementChild);
  if (index !== Number(address().get("at"))) replaceParameters({ at: index });
}

function numberTiles(added, first) {
  added.forEach((tile, count) => {
    tile.dataset.index = first + count;
    idsByIndex.set(first + count, idOf(tile));
  });
}

function loadMore(isForward) {
  const cursor = isForward ? grid.lastElementChild.dataset.next : grid.firstElementChild.dataset.previous;
  if (!cursor || isStale()) return;
  return (loading ??= addPage(cursor, isForward).then(
    () => {
      loading = null;
      fillWindow();
    },
    (error) => {
      loading = null;
      if (error.name === "AbortError") return fillWindow();
      failedAt = performance.now();
      document.getElementById("more").textContent = "More could not be loaded. Scroll to try again.";
      throw error;
    },
  ));
}

async function addPage(cursor, isForward) {
  const added = parseHtml(await requestText(`?${withChanges({ cursor, sensor: resultInfo().sensor }, resultParameters())}`, { signal }));
  const end = isForward ? grid.lastElementChild : grid.firstElementChild;
  if (!added.length) delete end.dataset[isForward ? "next" : "previous"];
  preservingScroll(() => {
    numberTiles(added, isForward ? indexOf(end) + 1 : indexOf(end) - added.length);
    grid[isForward ? "append" : "prepend"](...added);
    renumberIfShifted();
    dropDistantPage(isForward);
  });
  document.getElementById("more").textContent = "Loading more…";
  emit("tiles");
}

/** Numbers the tiles anew if others' edits have added or removed assets before those that are loaded. */
function renumberIfShifted() {
  const first = grid.firstElementChild;
  if (indexOf(first) >= 0 && (first.dataset.previous || indexOf(first) === 0)) return;
  idsByIndex.clear();
  numberTiles(tiles(), 0);
}

function dropDistantPage(isAtStart) {
  if (grid.children.length <= MAX_TILES) return;
  const inward = isAtStart ? tiles() : tiles().reverse();
  const length = inward.findIndex((tile, count) => count > 0 && tile.dataset[isAtStart ? "previous" : "next"]);
  const top = inward[length]?.getBoundingClientRect().top;
  const isFar = isAtStart ? top < -2 * LOOK_AHEAD : top > innerHeight + 2 * LOOK_AHEAD;
  if (isFar) inward.slice(0, length).forEach((tile) => tile.remove());
}

function fillWindow() {
  if (!grid?.isConnected || loading || performance.now() - failedAt < PAUSE_AFTER_FAILURE) return;
  const { top, bottom } = grid.getBoundingClientRect();
  document.getElementById("more").hidden = !grid.lastElementChild.dataset.next;
  if (top > -LOOK_AHEAD && grid.firstElementChild.dataset.previous) loadMore(false);
  else if (bottom < innerHeight + LOOK_AHEAD / 2) loadMore(true);
}

export function startGrid() {
  signal = nextSignal();
  grid = document.getElementById("grid");
  idsByIndex.clear();
  numberTiles(tiles(), Number(resultInfo().offset));
  scrollTo(0, 0);
  preservingScroll(() => {});
  // Where the top of the page or a panel scrolls away, the tile that the address names still belongs at the top.
  if (grid && Number(resultInfo().offset)) {
    const top = document.getElementById("top");
    const covered = getComputedStyle(top).position === "sticky" ? topEdge() : top.getBoundingClientRect().top;
    scrollTo(0, document.getElementById("results").getBoundingClientRect().top - covered);
  }
  emit("tiles");
  fillWindow();
}

history.scrollRestoration = "manual";
addEventListener("scroll", fillWindow, { passive: true });
addEventListener("scroll", debounced(saveScrollPosition, 150), { passive: true });
addEventListener("resize", () => {
  preservingScroll(() => {});
  fillWindow();
});
document.addEventListener("leaving", saveScrollPosition);
