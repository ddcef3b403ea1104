// Loads the grid and the sidebar for an address, and announces "results" and "facets" when each is there.
import { announce } from "../../core/events.js";
import { input, markError } from "../query_box.js";
import { newestOnly, parsed, requestText } from "../../core/requests.js";
import { address, changed, ofResults, push } from "./address.js";

const [results, facets] = ["results", "facets"].map((id) => document.getElementById(id));
const nextFacetsSignal = newestOnly();
const QUICK = 500;
const PATIENCE = 250;
const dimmers = new Map();
let queue = Promise.resolve();
let controller = new AbortController();
let shownFor = `${ofResults()}`;

export const answer = () => document.getElementById("answer").dataset;
export const isStale = () => shownFor !== `${ofResults()}`;

/** For the results that came with the page. */
export function start() {
  showResults(askForFacets(ofResults()));
}

/** Goes to a changed address, from the top of the grid unless the changes hold `at`. */
export function navigate(changes) {
  announce("leaving");
  return load(() => changed({ at: "", asset: "", object: "", ...changes }), true);
}

/** Has the server change a filter in the query's text. Each edit waits for the one before, and builds on it. */
export function editQuery(edit) {
  announce("leaving");
  return load(() => changed({ at: "", q: input.value }), true, edit);
}

export function reload() {
  return load(address, false);
}

function load(wanted, isNewPlace, edit) {
  if (!edit) {
    controller.abort();
    controller = new AbortController();
  }
  const { signal } = controller;
  const loading = queue.then(async () => {
    const [parameters, typed] = [wanted(), input.value];
    const asked = changed({ at: parameters.get("at"), ...edit }, ofResults(parameters));
    const [html, sidebar] = [requestText(`?${asked}`, { part: "results", signal }), askForFacets(asked)];
    for (const part of [results, facets]) setLoading(part, true);
    try {
      const [error, found] = parsed(await html);
      holdPictures(found, sidebar);
      document.getElementById("query-error").replaceWith(error);
      results.replaceChildren(found);
    } catch (error) {
      setLoading(facets, false);
      throw error;
    } finally {
      setLoading(results, false);
    }
    if (isNewPlace) push(changed({ q: answer().query }, parameters));
    if (input.value === typed) input.value = answer().query;
    shownFor = `${ofResults()}`;
    markError();
    showResults(sidebar);
  });
  queue = loading.catch(() => {});
  return loading.then(); // A promise of its own, whose failure nothing has caught yet.
}

/** Fetching and decoding thumbnails would make the sidebar take twice as long. */
async function holdPictures(found, sidebar) {
  found.classList.add("holds-pictures");
  await Promise.race([sidebar, new Promise((resume) => setTimeout(resume, PATIENCE))]);
  found.classList.remove("holds-pictures");
}

/** By a timer: a delayed transition would have the browser draw the part anew at once, for every quick answer too. */
function setLoading(part, isLoading) {
  clearTimeout(dimmers.get(part));
  if (isLoading) dimmers.set(part, setTimeout(() => part.classList.add("is-loading"), QUICK));
  else part.classList.remove("is-loading");
}

/** It matters only if the results come, so a failure is returned and not thrown. */
function askForFacets(parameters) {
  return requestText(`facets/?${parameters}`, { signal: nextFacetsSignal() }).catch((error) => error);
}

async function showResults(sidebar) {
  const { count, objects } = answer();
  const counted = (number, noun) => number && `${Number(number).toLocaleString("en")} ${noun}${number === "1" ? "" : "s"}`;
  document.getElementById("count").textContent = counted(count, "asset");
  document.getElementById("object-count").textContent = counted(objects, "object");
  announce("results");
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
  facets.replaceChildren(...parsed(html));
  if (focusedId) document.getElementById(focusedId)?.focus({ preventScroll: true });
  announce("facets");
}
