// Offers completions and searches for plain words in the query box, and marks an error in its text.
import { debounced, on, onKeys } from "../core/events.js";
import { latestSignal, request } from "../core/requests.js";

export const input = document.getElementById("query");
const box = input.parentElement;
const echo = box.querySelector(".query-echo");
const list = document.getElementById("suggestions");
const nextSignal = latestSignal();
const CONTEXT = 10_000;
const TOKEN = /^(?:"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|(?:`[^`]*`?|[\p{L}\p{N}_.])+|.|$)/su;
let offer = null;
let chosen = -1;

export function markError() {
  const { hidden, dataset } = document.getElementById("query-error");
  const hasPlace = !hidden && dataset.position !== "";
  input.ariaInvalid = hasPlace;
  echo.replaceChildren();
  if (!hasPlace) return;
  // The server counts code points, while JavaScript counts UTF-16 units.
  const before = [...input.value].slice(0, Number(dataset.position)).join("");
  const [wrong] = input.value.slice(before.length).match(TOKEN);
  const mark = Object.assign(document.createElement("mark"), { textContent: wrong || "  " });
  echo.append(before, mark, input.value.slice(before.length + wrong.length));
  if (document.activeElement === input) input.setSelectionRange(before.length, before.length);
  input.scrollLeft = Math.max(0, mark.offsetLeft - echo.clientWidth / 2);
  echo.scrollLeft = input.scrollLeft;
}

export function focusQuery() {
  input.focus();
  input.setSelectionRange(input.value.length, input.value.length);
}

function show(found) {
  offer = found?.suggestions.length ? found : null;
  list.replaceChildren(...(offer?.suggestions ?? []).map(optionOf));
  list.hidden = !offer;
  input.ariaExpanded = Boolean(offer);
  choose(-1);
}

function optionOf({ text, title, note, types, count }, place) {
  const option = Object.assign(document.createElement("li"), { id: `suggestion-${place}`, role: "option" });
  const hint = note ?? [types?.join(", "), count?.toLocaleString("en")].filter(Boolean).join(" · ");
  option.append(
    Object.assign(document.createElement(title ? "span" : "code"), { textContent: title ?? text }),
    Object.assign(document.createElement("span"), { textContent: hint, className: "quiet" }),
  );
  option.addEventListener("click", () => accept(place));
  return option;
}

function choose(place) {
  chosen = place;
  [...list.children].forEach((option, other) => (option.ariaSelected = other === place));
  if (place < 0) input.removeAttribute("aria-activedescendant");
  else input.setAttribute("aria-activedescendant", list.children[place].id);
}

function run(query) {
  input.value = query;
  input.form.requestSubmit();
}

function accept(place) {
  const { text, kind, types, query, address } = offer.suggestions[place];
  if (query) return run(query);
  if (address) return location.assign(address);
  const start = input.selectionStart - offer.typed.length;
  const end = offer.typed ? start + input.value.slice(start).match(TOKEN)[0].length : start;
  const isLast = kind === "field" && end === input.value.length && !/exists\s*\(\s*$/i.test(input.value.slice(0, start));
  input.setRangeText(text + (isLast ? (types[0] === "object" ? "." : " ") : ""), start, end, "end");
  echo.replaceChildren();
  show(null);
  if ((isLast && types[0] === "object") || text.endsWith("(")) suggest();
}

async function suggest() {
  if (document.activeElement !== input || !isWanted) return;
  const [value, caret] = [input.value, input.selectionStart];
  const before = value.slice(Math.max(0, caret - CONTEXT), caret);
  const found = await (await request(box.dataset.completions, { form: { q: before, version: box.dataset.version }, signal: nextSignal() })).json();
  if (!isWanted || input.value !== value || input.selectionStart !== caret) return;
  const typed = [...before].slice(found.start).join("");
  // Only the grid can rank by meaning.
  const searches = before === value ? found.searches.filter(({ query }) => query || input.form.id === "search") : [];
  show({ typed, suggestions: [...searches, ...found.suggestions.filter(({ text }) => text !== typed)] });
}

const firstCompletion = () => offer.suggestions.findIndex(({ text }) => text);
let isWanted = false;
const suggestSoon = debounced(suggest, 80);

function want(wanted) {
  isWanted = wanted;
  show(null);
  if (wanted) suggestSoon();
}

input.addEventListener("input", () => {
  echo.replaceChildren();
  want(true);
});
input.addEventListener("focus", () => want(!input.value));
input.addEventListener("click", () => want(!input.value));
input.addEventListener("blur", () => want(false));
input.addEventListener("scroll", () => (echo.scrollLeft = input.scrollLeft));
input.form.addEventListener("submit", () => want(false));
list.addEventListener("pointerdown", (event) => event.preventDefault());
input.addEventListener("keydown", (event) => {
  const { key } = event;
  const count = list.children.length;
  if (event.isComposing) return;
  if (key === "ArrowLeft" || key === "ArrowRight" || key === "Home" || key === "End") return want(false);
  if (key === "Escape") offer ? want(false) : input.blur();
  else if (key === "ArrowDown") offer ? choose((chosen + 1) % count) : want(true);
  else if (key === "ArrowUp" && offer) choose((Math.max(chosen, 0) + count - 1) % count);
  else if ((key === "Enter" || key === "Tab") && chosen >= 0) accept(chosen);
  else if (key === "Tab" && !event.shiftKey && offer?.typed && firstCompletion() >= 0) accept(firstCompletion());
  else return;
  event.preventDefault();
});
box.querySelector("[data-clears-query]").addEventListener("click", () => run(""));
on("click", "[data-runs-query]", ({ value }) => run(value));
onKeys(null, { "/": focusQuery });
markError();
