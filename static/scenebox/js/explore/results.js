// Loads the grid and the sidebar for an address, and announces "results" when they are there.
import { announce } from "../events.js";
import { input, markError } from "../query_box.js";
import { fill, requestText } from "../requests.js";
import { address, changed, ofResults, push } from "./address.js";

const main = document.querySelector("main");
let queue = Promise.resolve();
let controller = new AbortController();
let shownFor = `${ofResults()}`;

export const answer = () => document.getElementById("answer").dataset;
export const isStale = () => shownFor !== `${ofResults()}`;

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
    main.classList.add("is-loading");
    try {
      fill("#results", await requestText(`?${asked}`, { part: "results", signal }));
    } finally {
      main.classList.remove("is-loading");
    }
    if (isNewPlace) push(changed({ q: answer().query }, parameters));
    if (input.value === typed) input.value = answer().query;
    shownFor = `${ofResults()}`;
    markError();
    announce("results");
  });
  queue = loading.catch(() => {});
  return loading.then(); // A promise of its own, whose failure nothing has caught yet.
}
