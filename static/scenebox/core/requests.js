// Makes the requests of scripts. One that fails throws a Refusal, which is shown to the user unless it is caught.
import { REFUSAL_HEADER, UNREACHABLE, explain } from "./messages.js";

const LONGEST_ADDRESS = 8_000;
export const csrfHeader = { "X-CSRFToken": document.body.dataset.csrf };

class Refusal extends Error {
  name = "Refusal";
  /** This is the error's code if a page has looked at the request and declined it. */
  code = null;
}

function checkLength(address) {
  if (address.length <= LONGEST_ADDRESS) return address;
  throw new Refusal("The query is too long for a page's address. Make a set of it in Python, and use in_set(…).");
}

/** Fetches the content of the element that `part` names. With `form`, the request is a POST. */
export async function request(address, { part = "", form, signal } = {}) {
  const headers = { "HX-Request": "true", "HX-Target": part, ...csrfHeader };
  const options = { headers, signal, method: form ? "POST" : "GET", body: form instanceof FormData ? form : form && new URLSearchParams(form) };
  const response = await fetch(checkLength(address), options).catch((error) => {
    throw error.name === "AbortError" ? error : new Refusal(UNREACHABLE);
  });
  if (response.headers.has("HX-Redirect")) {
    location.reload();
    throw new Refusal("You have been signed out.");
  }
  if (response.ok && !response.headers.has(REFUSAL_HEADER)) return response;
  const refusal = new Refusal(explain(response.status, response.headers.get("Content-Type"), await response.text()));
  throw Object.assign(refusal, { code: response.headers.get(REFUSAL_HEADER) });
}

export async function requestText(address, options) {
  return (await request(address, options)).text();
}

export function parseHtml(html) {
  return [...Object.assign(document.createElement("template"), { innerHTML: html }).content.children];
}

/** Fills an element with markup that uses htmx. That visits every element, so `parseHtml` is faster for plain markup. */
export function fill(element, html) {
  htmx.swap(element, html, { swapStyle: "innerHTML", settleDelay: 0 });
}

/** Returns a function that gives a new abort signal on each call, and aborts the one before it. */
export function latestSignal() {
  let controller;
  return () => {
    controller?.abort();
    return (controller = new AbortController()).signal;
  };
}
