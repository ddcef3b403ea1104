// Loads the grid and the sidebar for an address, and emits "results" and "facets" when each is there.
import { emit } from "../../core/events.js";
import { input, markError } from "../query_box.js";
import { latestSignal, parseHtml, requestText } from "../../core/requests.js";
import { address, withChanges, withConsequences, resultParameters, push } from "./address.js";

const [results, facets] = ["results", "facets"].map((id) => document.getElementById(id));
const nextFacetsSignal = latestSignal();
const DIM_AFTER_MS = 500;
const SIDEBAR_WAIT_MS = 250;
const dimmers = new Map();
let queue = Promise.resolve();
let controller = new AbortController();
let shownFor = `${resultParameters()}`;

export const resultInfo = () => document.getElementById("answer").dataset;
export const isStale = () => shownFor !== `${resultParameters()}`;

/** Shows the results that came with the page. */
export function start() {
  showResults(requestFacets(resultParameters()));
}

/** Goes to a changed address, from the top of the grid unless the changes hold `at`. */
export function navigate(changes) {
  emit("leaving");
  return load(() => withChanges({ at: "", asset: "", object: "", ...withConsequences(changes) }), true);
}

/** Has the server change a filter in the query's text. Each edit waits for the one before, and builds on it. */
export function editQuery(edit) {
  emit("leaving");
  return load(() => withChanges({ at: "", q: input.value }), true, edit);
}

/** Switches predictions on or off. The switch is part of the query, so all that acts on the query follows it. */
export function togglePredictions() {
  emit("leaving");
  const { query, predictions } = resultInfo();
  return load(() => withChanges({ q: query }), true, { edit: "predictions", value: predictions ? "hide" : "show" });
}

export function reload() {
  return load(address, false);
}

function load(wanted, addsHistoryEntry, edit) {
  if (!edit) {
    controller.abort();
    controller = new AbortController();
  }
  const { signal } = controller;
  const loading = queue.then(async () => {
    const [parameters, typed] = [wanted(), input.value];
    const asked = withChanges({ at: parameters.get("at"), ...edit }, resultParameters(parameters));
    const [html, sidebar] = [requestText(`?${asked}`, { part: "results", signal }), requestFacets(asked)];
    for (const part of [results, facets]) setLoading(part, true);
    try {
      const [error, found] = parseHtml(await html);
      holdPictures(found, sidebar);
      document.getElementById("query-error").replaceWith(error);
      results.replaceChildren(found);
    } catch (error) {
      setLoading(facets, false);
      throw error;
    } finally {
      setLoading(results, false);
    }
    if (addsHistoryEntry) push(withChanges({ q: resultInfo().query }, parameters));
    if (input.value === typed) input.value = resultInfo().query;
    shownFor = `${resultParameters()}`;
    markError();
    showResults(sidebar);
  });
  queue = loading.catch(() => {});
  return loading.then(); // The caller gets a promise of its own, whose failure nothing has caught yet.
}

/** Holds the thumbnails back until the sidebar has come, since they would make it take twice as long. */
async function holdPictures(found, sidebar) {
  found.classList.add("holds-pictures");
  await Promise.race([sidebar, new Promise((resume) => setTimeout(resume, SIDEBAR_WAIT_MS))]);
  found.classList.remove("holds-pictures");
}

/** Dims a part that is slow to load. A delayed CSS transition would make the browser repaint for quick answers too. */
function setLoading(part, isLoading) {
  clearTimeout(dimmers.get(part));
  if (isLoading) dimmers.set(part, setTimeout(() => part.classList.add("is-loading"), DIM_AFTER_MS));
  else part.classList.remove("is-loading");
}

/** Requests the sidebar. A failure matters only if the results come, so it is returned and not thrown. */
function requestFacets(parameters) {
  const asked = new URLSearchParams(parameters);
  emit("facets-request", asked);
  return requestText(`facets/?${asked}`, { signal: nextFacetsSignal() }).catch((error) => error);
}

async function showResults(sidebar) {
  const { count, objects, per, matches } = resultInfo();
  const counted = (number, noun) => number && `${Number(number).toLocaleString("en")} ${noun}${number === "1" ? "" : "s"}`;
  document.getElementById("count").textContent = counted(count, per ?? "asset");
  document.getElementById("object-count").textContent = [counted(matches, "matching asset"), counted(objects, "object")].filter(Boolean).join(" · ");
  emit("results");
  const html = await sidebar;
  if (html.name === "AbortError") return;
  setLoading(facets, false);
  // Counts that belong to another query stay in sight, but cannot be clicked.
  facets.inert = html instanceof Error;
  if (facets.inert) {
    if (!facets.querySelector(".facet")) facets.firstElementChild.textContent = "Counts appear once the query runs.";
    if (count) throw html;
    return;
  }
  const focusedId = facets.contains(document.activeElement) && document.activeElement.id;
  facets.replaceChildren(...parseHtml(html));
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
  emit("facets");
}
