// Gives all forms the CSRF token, a guard against double sending, fields that depend on a choice, and upload progress.
import { on } from "./events.js";
import { csrfHeader } from "./requests.js";

document.addEventListener("htmx:configRequest", ({ detail }) => Object.assign(detail.headers, csrfHeader));
// htmx would queue a second click, and send it once the first is answered.
document.addEventListener("htmx:confirm", (event) => {
  if (event.detail.verb === "post" && event.target.matches(".htmx-request")) event.preventDefault();
});

// `data-only-if="kind bars heat"` shows a fieldset while the control named `kind` has one of those values.
function showDependants(form) {
  for (const fieldset of form.querySelectorAll("[data-only-if]")) {
    const [name, ...values] = fieldset.dataset.onlyIf.split(" ");
    fieldset.hidden = fieldset.disabled = !values.includes(form.elements[name].value);
  }
}
on("change", "form", showDependants);
addEventListener("pageshow", () => [...document.forms].forEach(showDependants));
on("htmx:afterSwap", "#dialog", (dialog) => dialog.querySelectorAll("form").forEach(showDependants));

on("change", "[data-most-bytes]", (input) => {
  const most = Number(input.dataset.mostBytes);
  input.setCustomValidity(input.files[0]?.size > most ? `A file can have at most ${most / 2 ** 30} GB.` : "");
  input.reportValidity();
});
on("htmx:xhr:progress", "form", (form, { detail: { loaded, total } }) => {
  const bar = form.querySelector("progress");
  if (bar && total) Object.assign(bar, { hidden: false, value: loaded / total });
});
on("htmx:afterRequest", "form", (form) => form.querySelector("progress")?.toggleAttribute("hidden", true));
