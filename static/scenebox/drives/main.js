// Runs the controls and keys of the viewer of all sensors. The address holds its state; docs/drives.md lists the parameters.
import { address, replaceParameters, withChanges } from "../browse/grid/address.js";
import { on, onKeys } from "../core/events.js";
import { arrange } from "./panels.js";
import { go, isPlaying, pause, play, shownFrame } from "./player.js";
import { followedTrack, loadLanes, pick, stepAlongTrack } from "./tracks.js";

const [slider, timeline, main] = ["#seeks", ".timeline", "main"].map((selector) => document.querySelector(selector));
const [first, length] = [BigInt(slider.dataset.first), BigInt(slider.max)];
const SLIDER_KEYS = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 };

const stepAt = (distance) => String(first + BigInt(Math.round(Math.max(0, Math.min(distance, slider.max)))));
const playOrPause = () => (isPlaying() ? pause() : play(String(first)));

function paintSwitches() {
  for (const button of document.querySelectorAll("[data-switches]")) {
    const name = button.dataset.switches;
    button.ariaPressed = !main.classList.toggle(`hides-${name}`, address().has("off", name));
  }
  for (const chip of document.querySelectorAll("[data-shows-sensor]")) chip.ariaPressed = !address().has("without", chip.value);
}

/** Adds a value to a parameter of the address, or takes it out. */
function toggle(parameter, value) {
  const others = address().getAll(parameter).filter((other) => other !== value);
  replaceParameters({ [parameter]: address().has(parameter, value) ? others : [...others, value] });
  paintSwitches();
  const needsLoading = parameter === "without" || (value === "points" && !address().has("off", value));
  if (needsLoading && !isPlaying()) go();
}

document.addEventListener("frame", () => {
  const frame = shownFrame();
  const distance = Number(BigInt(frame.step) - first);
  if (!slider.matches(":active")) slider.value = distance;
  slider.ariaValueText = `Step ${frame.step}`;
  timeline.style.setProperty("--at", distance / Math.max(1, slider.max));
  for (const button of document.querySelectorAll("[data-steps-frames]")) {
    button.ariaDisabled = !((button.dataset.stepsFrames < 0 ? "hasPrevious" : "hasNext") in frame);
  }
});
for (const type of ["input", "change"]) slider.addEventListener(type, () => go({ step: stepAt(slider.value) }));
// The slider's own keys would get stuck at a gap, since the nearest frame is then the one that shows.
slider.addEventListener("keydown", (event) => {
  if (event.key in SLIDER_KEYS) go({ by: SLIDER_KEYS[event.key] });
  else if (event.key === " ") playOrPause();
  else return;
  event.preventDefault();
});
on("click", "[data-lane]", (lane, { clientX, detail }) => {
  const { left, width } = lane.querySelector("svg").getBoundingClientRect();
  // A key, like a click on the name, leads to the start.
  go({ step: stepAt(detail ? ((clientX - left) / width) * slider.max : 0), ...(lane.dataset.lane === "track" && followedTrack()) });
});
on("click", "[data-steps-frames]", ({ dataset }) => go({ by: Number(dataset.stepsFrames) }));
on("click", "[data-plays]", playOrPause);
on("click", "[data-switches]", ({ dataset }) => toggle("off", dataset.switches));
on("click", "[data-shows-sensor]", ({ value }) => toggle("without", value));
on("click", "[data-enlarges]", (button) => {
  replaceParameters({ enlarged: button.ariaPressed === "true" ? "" : button.closest(".sensor").dataset.sensor });
  arrange();
});
on("click", "#shows-predictions", ({ value }) => location.replace(`?${withChanges({ q: value, step: shownFrame().step })}`));
on("click", "[data-opens-sequence]", ({ value }) => {
  const kept = Object.fromEntries(["off", "without", "enlarged"].map((name) => [name, address().getAll(name)]));
  location.replace(`?${withChanges(kept, new URL(value, location).searchParams)}`);
});
// A control that kept the focus after a click would take Space for itself.
on("click", "main button", (button, { detail }) => detail && button.blur());
on("change", "#speed", (select) => select.matches(":hover") && select.blur());
on("click", "a", pause); // Back then returns to the frame that shows.
onKeys(null, {
  ArrowLeft: () => go({ by: -1 }),
  ArrowRight: () => go({ by: 1 }),
  ",": () => go({ by: -1 }),
  ".": () => go({ by: 1 }),
  Home: () => go({ step: String(first) }),
  End: () => go({ step: String(first + length) }),
  PageUp: () => document.getElementById("previous-sequence")?.click(),
  PageDown: () => document.getElementById("next-sequence")?.click(),
  " ": playOrPause,
  "[": () => stepAlongTrack(-1),
  "]": () => stepAlongTrack(1),
  p: () => toggle("off", "points"),
  c: () => toggle("off", "cuboids"),
  Escape: () => pick(null),
});
paintSwitches();
loadLanes();
go();
