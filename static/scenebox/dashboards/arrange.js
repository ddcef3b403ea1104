// Moves and resizes a saved dashboard's charts by mouse, touch and arrow keys, and saves each change at once.
import { on } from "../core/events.js";
import { showToast } from "../core/messages.js";
import { request } from "../core/requests.js";

const board = document.querySelector(".board .charts");
const WHOLE_ROW = 3;
const TALLEST = 3;
const HEIGHT_STEP = 180;
const SCROLL_MARGIN = 90;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const charts = () => [...board.children];
const clamp = (value, most) => Math.max(1, Math.min(most, value));
const sizeOf = ({ dataset: { width, height } }) => ({ width, height });
const readLayout = () => charts().map((chart) => [chart, sizeOf(chart)]);
let savedLayout = board && readLayout();
let saving = Promise.resolve();
let unsaved = 0;
let failures = 0;

/** Saves changes in the order in which they were made. After a failure, the page goes back to what the server has. */
function save(chart, form, announcement) {
  const [layout, earlierFailures] = [readLayout(), failures];
  document.getElementById("arranged").textContent = announcement;
  board.ariaBusy = Boolean(++unsaved);
  saving = saving.then(async () => {
    try {
      if (failures !== earlierFailures) return;
      await request(chart.dataset.address, { form });
      savedLayout = layout;
    } catch (error) {
      failures++;
      for (const [each, size] of savedLayout) {
        setSize(each, size);
        board.append(each);
      }
      showToast(`The change was not saved. ${error.message}`, "error");
    } finally {
      board.ariaBusy = Boolean(--unsaved);
    }
  });
}
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

function moveTo(chart, target) {
  if (!target || target === chart) return;
  const all = charts();
  target[all.indexOf(target) > all.indexOf(chart) ? "after" : "before"](chart);
  chart.querySelector("[data-moves]").focus();
  const form = { change: "move", before: chart.nextElementSibling?.dataset.id ?? "" };
  save(chart, form, `${chart.ariaLabel} is now number ${charts().indexOf(chart) + 1} of ${all.length}.`);
}

function setSize(chart, size) {
  Object.assign(chart.dataset, size);
  const link = chart.querySelector("a[href*='format=svg']");
  link.search = new URLSearchParams([...new URLSearchParams(link.search)].map(([name, value]) => [name, size[name] ?? value]));
}

/** Returns a function that gives the chart's size after some steps to the right and down from the present one. */
function measure(chart) {
  const start = sizeOf(chart);
  const columns = getComputedStyle(board).gridTemplateColumns.split(" ").length;
  const pitch = board.offsetWidth / columns;
  const span = Math.round(chart.offsetWidth / pitch);
  const sizeAfter = (right, down) => {
    const wanted = clamp(span + right, columns);
    // Between two columns and the whole row there is no size, so the direction decides.
    const width = wanted <= 2 ? wanted : right > 0 ? WHOLE_ROW : 2;
    return { width: wanted === span ? start.width : String(width), height: String(clamp(Number(start.height) + down, TALLEST)) };
  };
  return { start, pitch, sizeAfter };
}

function saveSize(chart, start) {
  const { width, height } = sizeOf(chart);
  if (width === start.width && height === start.height) return;
  const widths = ["as wide as it needs", "one column wide", "two columns wide", "as wide as the row"];
  save(chart, { change: "resize", width, height }, `${chart.ariaLabel} is ${widths[width]}, and has height ${height} of ${TALLEST}.`);
}

/** Follows a drag in the page's coordinates, and scrolls near the window's edges. Esc calls it off. */
function follow(handle, down, { move, end }) {
  if (down.button || !down.isPrimary) return;
  const listening = new AbortController();
  const { signal } = listening;
  let [pointer, hasMoved] = [down, false];
  const [startX, startY] = [down.clientX + scrollX, down.clientY + scrollY];
  const report = () => move(pointer.clientX + scrollX - startX, pointer.clientY + scrollY - startY, pointer);
  const finish = (isDone) => {
    listening.abort();
    end(isDone);
  };
  // A moved chart may lengthen the page, so scrolling stops at the end that the page had before.
  const lowest = document.documentElement.scrollHeight - innerHeight + (handle.matches("[data-resizes]") ? 2 * HEIGHT_STEP : 0);
  (function scrollNearEdges() {
    if (signal.aborted) return;
    const past = Math.min(0, pointer.clientY - 1.5 * SCROLL_MARGIN) + Math.max(0, pointer.clientY - innerHeight + SCROLL_MARGIN);
    if (hasMoved && past) {
      scrollTo(scrollX, Math.min(lowest, scrollY + past / 4));
      report();
    }
    requestAnimationFrame(scrollNearEdges);
  })();
  handle.setPointerCapture(down.pointerId);
  handle.addEventListener("pointermove", (event) => {
    pointer = event;
    hasMoved ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > 4;
    if (hasMoved) report();
  }, { signal });
  handle.addEventListener("pointerup", () => finish(true), { signal });
  handle.addEventListener("lostpointercapture", () => finish(false), { signal });
  addEventListener("keydown", ({ key }) => key === "Escape" && finish(false), { signal });
}

on("pointerdown", "[data-moves]", (handle, down) => {
  const chart = handle.closest(".chart");
  let target = null;
  follow(handle, down, {
    move(right, below, { clientX, clientY }) {
      chart.classList.add("moving");
      chart.style.translate = `${right}px ${below}px`;
      target?.classList.remove("drop-target");
      target = document.elementsFromPoint(clientX, clientY).find((each) => each.parentElement === board && each !== chart);
      target?.classList.add("drop-target");
    },
    end(isDone) {
      chart.classList.remove("moving");
      chart.style.translate = "";
      target?.classList.remove("drop-target");
      if (isDone) moveTo(chart, target);
    },
  });
});

on("pointerdown", "[data-resizes]", (handle, down) => {
  const chart = handle.closest(".chart");
  const { start, pitch, sizeAfter } = measure(chart);
  // A third of a step is enough, since a chart at the window's edge cannot be dragged any further.
  const countSteps = (pixels, step) => Math.trunc(pixels / step + Math.sign(pixels) * (2 / 3));
  follow(handle, down, {
    move(right, below, { clientX }) {
      const isAtEdge = right > 0 && clientX > board.getBoundingClientRect().right;
      chart.classList.add("resizing");
      setSize(chart, sizeAfter(Math.max(countSteps(right, pitch), isAtEdge ? 1 : -Infinity), countSteps(below, HEIGHT_STEP)));
    },
    end(isDone) {
      chart.classList.remove("resizing");
      if (isDone) saveSize(chart, start);
      else setSize(chart, start);
    },
  });
});

on("keydown", "[data-moves], [data-resizes]", (handle, event) => {
  if (!(event.key in ARROWS) || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const [chart, [right, down]] = [handle.closest(".chart"), ARROWS[event.key]];
  if (handle.matches("[data-moves]")) return moveTo(chart, right + down < 0 ? chart.previousElementSibling : chart.nextElementSibling);
  const { start, sizeAfter } = measure(chart);
  setSize(chart, sizeAfter(right, down));
  handle.scrollIntoView({ block: "nearest" });
  saveSize(chart, start);
});
