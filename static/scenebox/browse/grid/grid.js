// The endless grid. It loads pages in both directions, drops distant ones, and notes its place in the address.
import { announce, debounced } from "../../core/events.js";
import { newestOnly, parsed, requestText } from "../../core/requests.js";
import { address, amend, changed, ofResults } from "./address.js";
import { answer, isStale } from "./results.js";

export const LOOK_AHEAD = 1_200;
const MOST_TILES = 600;
const PAUSE_AFTER_FAILURE = 3_000;
const nextSignal = newestOnly();
let grid, signal, loading;
let failedAt = -Infinity;

/** Of all tiles that were ever loaded for these results. */
export const idsByPlace = new Map();
export const tiles = () => [...(grid?.children ?? [])];
export const placeOf = (tile) => Number(tile.dataset.place);
export const columns = () => getComputedStyle(grid).gridTemplateColumns.split(" ").length;

const topEdge = () => Math.max(...[".bar", "#top"].map((name) => document.querySelector(name).getBoundingClientRect().bottom));

export function firstInSight() {
  const edge = topEdge();
  return tiles().find((tile) => tile.getBoundingClientRect().top + tile.offsetHeight / 2 > edge);
}

export function bringIntoSight(tile) {
  const { top, bottom } = tile.getBoundingClientRect();
  scrollBy(0, Math.min(0, top - topEdge() - 8) || Math.max(0, bottom - innerHeight + 72));
}

/** The tile so many places further on, loaded if need be. */
export async function neighbour(tile, step) {
  const find = () => grid.children[placeOf(tile) + step - placeOf(grid.firstElementChild)];
  if (!find()) await loading;
  if (!find()) await loadMore(step > 0);
  return find();
}

/** Makes a change to the layout, after which the tile at the top is still there. */
export function keepingPlace(change) {
  const anchor = grid && firstInSight();
  const before = anchor?.getBoundingClientRect().top;
  change();
  if (!grid) return;
  // A tile keeps its column, however many before it are loaded.
  for (const tile of grid.querySelectorAll(":scope > [style]")) tile.removeAttribute("style");
  grid.firstElementChild.style.gridColumnStart = (placeOf(grid.firstElementChild) % columns()) + 1;
  if (anchor?.isConnected) scrollBy(0, anchor.getBoundingClientRect().top - before);
}

export function notePlace() {
  if (!grid || isStale()) return;
  const place = placeOf(firstInSight() ?? grid.lastElementChild);
  if (place !== Number(address().get("at"))) amend({ at: place });
}

function number(added, first) {
  added.forEach((tile, count) => {
    tile.dataset.place = first + count;
    idsByPlace.set(first + count, tile.dataset.id);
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
  const added = parsed(await requestText(`?${changed({ cursor }, ofResults())}`, { signal }));
  const end = isForward ? grid.lastElementChild : grid.firstElementChild;
  if (!added.length) delete end.dataset[isForward ? "next" : "previous"];
  keepingPlace(() => {
    number(added, isForward ? placeOf(end) + 1 : placeOf(end) - added.length);
    grid[isForward ? "append" : "prepend"](...added);
    renumberIfShifted();
    dropDistantPage(isForward);
  });
  document.getElementById("more").textContent = "Loading more…";
  announce("tiles");
}

/** Others' edits may have added or removed assets before those that are loaded. */
function renumberIfShifted() {
  const first = grid.firstElementChild;
  if (placeOf(first) >= 0 && (first.dataset.previous || placeOf(first) === 0)) return;
  idsByPlace.clear();
  number(tiles(), 0);
}

function dropDistantPage(isAtStart) {
  if (grid.children.length <= MOST_TILES) return;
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
  idsByPlace.clear();
  number(tiles(), Number(answer().offset));
  scrollTo(0, 0);
  keepingPlace(() => {});
  // Where the top of the page scrolls away, the tile that the address names still belongs at the top.
  const top = document.getElementById("top");
  if (Number(answer().offset) && getComputedStyle(top).position !== "sticky") scrollTo(0, top.offsetHeight);
  announce("tiles");
  fillWindow();
}

history.scrollRestoration = "manual";
addEventListener("scroll", fillWindow, { passive: true });
addEventListener("scroll", debounced(notePlace, 150), { passive: true });
addEventListener("resize", () => {
  keepingPlace(() => {});
  fillWindow();
});
document.addEventListener("leaving", notePlace);
