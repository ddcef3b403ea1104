// Plays a video with the shapes of the frame that shows. One that the browser cannot decode is converted first.
import { request } from "../../core/requests.js";
import { showFlat } from "./flat.js";
import { emit } from "../../core/events.js";
import { showStageMessage } from "../../core/gestures.js";
import { openDialog } from "../grid/selection.js";
import { showTimeline } from "./timeline.js";

const POLL_MILLISECONDS = 400;
const clock = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

export function showVideo(stage, lifetime) {
  const parts = ["video", "[data-plays]", "[data-seeks]", "[data-clock]", "[data-sounds]"];
  const [video, plays, slider, display, sounds] = parts.map((selector) => stage.querySelector(selector));
  const [rate, last] = [Number(video.dataset.rate) || 25, Number(video.dataset.frames) - 1];
  let frame = 0;
  let shapesByFrame = new Map();
  const timeline = showTimeline(stage, lifetime, goToTrack);

  function showFrame(number) {
    for (const shape of shapesByFrame.get(frame) ?? []) shape.classList.add("other-frame");
    frame = Math.max(0, Math.min(number, last));
    for (const shape of shapesByFrame.get(frame) ?? []) shape.classList.remove("other-frame");
    if (!video.seeking) slider.value = frame;
    display.textContent = `${clock(frame / rate)} / ${clock((last + 1) / rate)} · frame ${frame}`;
    timeline.showFrame(frame);
  }

  function readShapes() {
    const shapes = [...stage.querySelectorAll(".shape:not([data-frame=''])")];
    for (const shape of shapes) shape.classList.add("other-frame");
    shapesByFrame = Map.groupBy(shapes, (shape) => Number(shape.dataset.frame));
    showFrame(frame);
    timeline.refresh();
  }

  function pauseAt(number) {
    video.pause();
    seek(number);
  }

  function goToTrack({ source, label, track }, number) {
    pauseAt(number);
    const isOfTrack = ({ dataset }) => dataset.source === source && dataset.label === label && dataset.track === track;
    emit("choose-annotation", shapesByFrame.get(number)?.find(isOfTrack)?.dataset.id);
  }

  function seek(number) {
    slider.value = number;
    video.currentTime = (Number(slider.value) + 0.5) / rate;
  }

  function followFrames(_, shown) {
    if (shown) showFrame(Math.round(shown.mediaTime * rate));
    video.requestVideoFrameCallback(followFrames);
  }

  async function playCopy() {
    const address = video.dataset.playable;
    delete video.dataset.playable;
    if (!address) return showStageMessage(stage, "The browser cannot play this video.", true);
    try {
      let state = {};
      while (!state.url) {
        showStageMessage(stage, `Converting it for the browser… ${Math.floor(100 * (state.share ?? 0))}%`);
        if (state.job) await new Promise((resume) => setTimeout(resume, POLL_MILLISECONDS));
        state = await (await request(address, { form: { job: state.job ?? "" }, signal: lifetime })).json();
      }
      showStageMessage(stage, "");
      video.src = state.url;
    } catch (error) {
      showStageMessage(stage, error.message, true);
    }
  }

  // A failure to play also comes as the error event.
  const play = () => void (video.paused ? video.play().catch(() => {}) : video.pause());
  video.addEventListener("error", playCopy, { signal: lifetime });
  video.addEventListener("loadedmetadata", () => video.videoWidth || playCopy());
  for (const type of ["play", "pause"]) video.addEventListener(type, () => (plays.ariaPressed = !video.paused));
  plays.addEventListener("click", play);
  sounds.addEventListener("click", () => (sounds.ariaPressed = !(video.muted = !video.muted)));
  slider.addEventListener("input", () => seek(slider.value));
  // Steps count from the slider, which is ahead of the picture while a seek is under way.
  const stepFrames = (by) => pauseAt(Number(slider.value) + by);
  for (const button of stage.querySelectorAll("[data-steps-frames]")) {
    button.addEventListener("click", ({ shiftKey }) => stepFrames(button.dataset.stepsFrames * (shiftKey ? Math.ceil(rate) : 1)));
  }
  stage.querySelector("[data-extracts]")?.addEventListener("click", () => {
    video.pause();
    return openDialog("extract-frames", { ids: stage.dataset.asset, mode: "", frame: slider.value });
  });
  lifetime.addEventListener("abort", () => {
    video.removeAttribute("src");
    video.load();
  });
  video.muted = true;
  video.src = video.dataset.src;
  followFrames();
  readShapes();
  return {
    ...showFlat(stage, lifetime),
    play,
    pause: () => video.pause(),
    currentFrame: () => frame,
    readShapes,
    pause: () => video.pause(),
    currentFrame: () => frame,
    reveal: ({ dataset }) => dataset.frame && pauseAt(dataset.frame),
    stepFrames,
  };
}
