// Shows a video's tracks under its slider. A click on one goes to the nearest frame that it is in.
import { debounced } from "../../core/events.js";
import { latestSignal, parseHtml, requestText } from "../../core/requests.js";
import { address, withVersion } from "../grid/address.js";
import { resultInfo } from "../grid/results.js";

const REFRESH_MILLISECONDS = 150;

export function showTimeline(stage, lifetime, goToTrack) {
  const timeline = stage.querySelector(".timeline");
  const list = timeline.querySelector(".tracks");
  const last = Number(timeline.querySelector("[data-seeks]").max);
  const nextSignal = latestSignal();
  let spansByRow = new Map();
  let frame = 0;
  let shownHtml = null;

  function showFrame(number) {
    frame = number;
    timeline.style.setProperty("--at", frame / Math.max(last, 1));
    for (const [row, spans] of spansByRow) row.classList.toggle("is-present", nearest(spans, frame) === frame);
  }

  function applyFilters() {
    const [labels, sources] = ["hide", "hide_source"].map((name) => address().getAll(name));
    for (const row of spansByRow.keys()) row.hidden = labels.includes(row.dataset.label) || sources.includes(row.dataset.source);
  }

  async function refresh() {
    if (lifetime.aborted) return;
    const signal = AbortSignal.any([lifetime, nextSignal()]);
    const html = await requestText(`assets/${stage.dataset.asset}/timeline/?${withVersion({ q: resultInfo().query })}`, { signal });
    if (html === shownHtml) return; // Most edits leave the tracks as they are.
    shownHtml = html;
    const focused = [...list.children].indexOf(document.activeElement);
    list.replaceChildren(...parseHtml(html));
    list.children[focused]?.focus();
    spansByRow = new Map([...list.querySelectorAll("button")].map((row) => [row, JSON.parse(row.dataset.spans)]));
    applyFilters();
    showFrame(frame);
  }

  list.addEventListener("click", ({ target, clientX, detail }) => {
    const row = target.closest("button");
    if (!row) return;
    const { left, width } = row.querySelector("svg").getBoundingClientRect();
    // A key, like a click on the name, leads to the track's first frame.
    const wanted = detail ? Math.round(((clientX - left) / width) * last) : 0;
    goToTrack(row.dataset, nearest(spansByRow.get(row), wanted));
  });
  // The chips of the details have put their change into the address by the time that the click gets here.
  addEventListener("click", applyFilters, { signal: lifetime });
  return { showFrame, refresh: debounced(refresh, REFRESH_MILLISECONDS) };
}

/** Returns the frame in the spans that is nearest to the wanted one. */
function nearest(spans, wanted) {
  const next = spans.findIndex(([, last]) => last >= wanted);
  if (next < 0) return spans.at(-1)[1];
  const [after, before] = [Math.max(spans[next][0], wanted), spans[next - 1]?.[1] ?? -Infinity];
  return wanted - before < after - wanted ? before : after;
}
