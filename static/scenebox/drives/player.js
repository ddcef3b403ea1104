// Steps and plays through a sequence, and emits "frame" for each frame that it shows.
// Steps and nanoseconds can be too large for a Number, so they stay text, or become BigInts.
import { address, replaceParameters, withChanges } from "../browse/grid/address.js";
import { emit } from "../core/events.js";
import { latestSignal, parseHtml, requestText } from "../core/requests.js";
import { loadFigure, showPanels } from "./panels.js";

const PARTS = ["frame-step", "frame-clock", "frame-notes", "frame-objects"];
const [UNTIMED_WAIT, LONGEST_WAIT] = [100, 1_000];
const [playButton, speed, area] = ["[data-plays]", "#speed", "#sensors"].map((selector) => document.querySelector(selector));
const nextSignal = latestSignal();
let shown = { step: address().get("step") };
let waiting = [];
let isMoving = false;

export const shownFrame = () => shown;

/** Returns the address of a part of this page, with those parameters that all its parts take. */
export function partUrl(part, parameters) {
  const shared = Object.fromEntries(["sequence", "version", "q"].map((name) => [name, address().get(name)]));
  return `${part}/?${withChanges({ ...shared, ...parameters }, new URLSearchParams())}`;
}

async function load(move, signal) {
  const url = partUrl("frame", { step: shown.step, without: address().getAll("without"), ...move });
  // Pictures load only once they belong to this document.
  const frame = document.adoptNode(parseHtml(await requestText(url, { signal }))[0]);
  const figures = await Promise.all([...frame.querySelectorAll(".sensor")].map((figure) => loadFigure(figure, signal)));
  return { frame, figures };
}

function show({ frame, figures }) {
  const rows = () => [...document.querySelectorAll(".objects button")];
  const [focused, scrolled] = [rows().indexOf(document.activeElement), document.querySelector(".objects")?.scrollTop];
  for (const id of PARTS) {
    const [part, fresh] = [document.getElementById(id), frame.querySelector(`#${id}`)];
    part.title = fresh.title;
    if (part.innerHTML !== fresh.innerHTML) part.replaceChildren(...fresh.childNodes);
  }
  document.querySelector(".objects")?.scrollTo(0, scrolled);
  rows()[focused]?.focus({ preventScroll: true });
  showPanels(figures);
  shown = { ...frame.dataset };
  emit("frame");
}

/** Goes to the frame nearest to `step`, or `by` some frames on. With a track, only its frames count. */
export async function go(move = {}) {
  pause();
  // While a key is held, moves come faster than frames. They are added up, so that none is lost and none lags.
  const last = waiting.at(-1);
  if ("step" in move) waiting = [move];
  else if (last?.by && move.by && last.track === move.track) last.by += move.by;
  else waiting.push({ ...move });
  if (isMoving) return;
  area.ariaBusy = isMoving = true;
  try {
    while (waiting.length) show(await load(waiting.shift(), nextSignal()));
  } finally {
    waiting = [];
    area.ariaBusy = isMoving = false;
    saveStep();
  }
}

/** Browsers limit how often an address may change, so this is not done for each frame that plays. */
function saveStep() {
  replaceParameters({ step: shown.step });
}

export const isPlaying = () => playButton.ariaPressed === "true";

export function pause() {
  if (!isPlaying()) return;
  playButton.ariaPressed = false;
  nextSignal();
  saveStep();
}

/** Plays every frame at the pace at which it was recorded, or as fast as frames come. From the end, it starts again. */
export async function play(firstStep) {
  if (isMoving) return void document.addEventListener("frame", () => setTimeout(play, 0, firstStep), { once: true });
  playButton.ariaPressed = true;
  const signal = nextSignal();
  try {
    if (!("hasNext" in shown)) show(await load({ step: firstStep }, signal));
    while ("hasNext" in shown) {
      const [since, next] = [performance.now(), await load({ by: 1 }, signal)];
      const wait = millisecondsBetween(shown, next.frame.dataset) / speed.value - (performance.now() - since);
      await new Promise((resume) => setTimeout(resume, wait));
      signal.throwIfAborted();
      show(next);
    }
  } finally {
    if (!signal.aborted) pause();
  }
}

function millisecondsBetween(first, second) {
  const passed = first.time && second.time ? Number(BigInt(second.time) - BigInt(first.time)) / 1e6 : 0;
  return passed > 0 ? Math.min(passed, LONGEST_WAIT) : UNTIMED_WAIT;
}
