// Marks the picked object on every sensor, and shows the timeline's lanes, among them that of its track.
import { address, replaceParameters } from "../browse/grid/address.js";
import { on } from "../core/events.js";
import { latestSignal, parseHtml, requestText } from "../core/requests.js";
import { go, partUrl, shownFrame } from "./player.js";

const MAX_CAPTIONS = 12;
const TRACK_PARAMETERS = ["track", "label", "source"];
const [lanes, following] = [".tracks", "#following"].map((selector) => document.querySelector(selector));
const nextSignal = latestSignal();
/** An object without a track can be marked too, but only in its own frame. */
let untracked = null;

export const followedTrack = () => (address().has("track") ? Object.fromEntries(TRACK_PARAMETERS.map((name) => [name, address().get(name)])) : null);
const everyOne = () => [...document.querySelectorAll("#sensors .shape, .objects button")];
const isSame = (one, other) => Boolean(other) && (other.track ? TRACK_PARAMETERS : ["id"]).every((name) => one[name] === other[name]);

export async function loadLanes() {
  lanes.replaceChildren(...parseHtml(await requestText(partUrl("timeline", followedTrack()), { signal: nextSignal() })));
  paint();
}

/** Takes the `dataset` of a shape or a row, or nothing. */
export function pick(object) {
  const before = JSON.stringify(followedTrack());
  untracked = object && !object.track ? { ...object, step: shownFrame().step } : null;
  replaceParameters(Object.fromEntries(TRACK_PARAMETERS.map((name) => [name, object?.track && object[name]])));
  if (before !== JSON.stringify(followedTrack())) {
    lanes.querySelector("[data-lane=track]")?.remove();
    loadLanes();
  }
  paint();
}

function canStep(by) {
  const { first, last } = lanes.querySelector("[data-lane=track]")?.dataset ?? {};
  const { step } = shownFrame();
  return Boolean(first && step) && (by < 0 ? BigInt(first) < BigInt(step) : BigInt(last) > BigInt(step));
}

export function stepAlongTrack(by) {
  if (canStep(by)) go({ by, ...followedTrack() });
}

function paint() {
  if (untracked?.step !== shownFrame().step) untracked = null;
  const picked = followedTrack() ?? untracked;
  const marked = everyOne().filter((element) => element.classList.toggle("chosen", isSame(element.dataset, picked)));
  for (const row of document.querySelectorAll(".objects button")) row.ariaPressed = marked.includes(row);
  for (const overlay of document.querySelectorAll("#sensors .overlay")) overlay.classList.toggle("is-crowded", overlay.children.length > MAX_CAPTIONS);
  following.hidden = !picked;
  if (!picked) return;
  const name = `${picked.label} #${picked.track}`;
  const text = untracked ? `This ${picked.label} has no track_id to follow` : marked.length ? `Following ${name}` : `${name} is not in this frame`;
  const status = document.getElementById("following-name");
  if (status.textContent !== text) status.textContent = text;
  for (const button of following.querySelectorAll("[data-steps-track]")) button.ariaDisabled = !canStep(Number(button.dataset.stepsTrack));
}

document.addEventListener("frame", paint);
document.addEventListener("shape-tapped", ({ detail }) => detail.closest(".shape") && pick(detail.closest(".shape").dataset));
on("click", ".objects button", (row) => pick(row.classList.contains("chosen") ? null : row.dataset));
on("click", "#stops-following", () => pick(null));
on("click", "[data-steps-track]", ({ dataset }) => stepAlongTrack(Number(dataset.stepsTrack)));
on("pointerover", "main", (_, { target }) => {
  const lit = target.closest(".shape, .objects button")?.dataset;
  for (const element of everyOne()) element.classList.toggle("lit", isSame(element.dataset, lit));
});
