// Runs the one form with which the viewer adds, changes and removes a field.
import { on } from "../../core/events.js";

const hideConfirmation = () => (document.getElementById("field-confirmation").hidden = true);

on("click", "[data-edits-field]", ({ dataset, value }) => {
  const form = document.getElementById("field-form");
  const { field, kind, value: typed, remove } = form.elements;
  const isNew = !dataset.editsField;
  Object.assign(field, { value: dataset.editsField, readOnly: !isNew });
  [kind.value, typed.value] = [dataset.kind ?? "auto", value];
  [form.hidden, remove.hidden, form.querySelector("[data-errors]").hidden] = [false, isNew, true];
  form.elements.is_new.value = isNew ? "1" : "";
  form.elements.seen.value = isNew ? "" : JSON.stringify(value);
  hideConfirmation();
  (isNew ? field : typed).focus();
  typed.setSelectionRange(0, typed.value.length);
});
on("input", "#field-form [name=field]", hideConfirmation);
on("click", "#field-form [data-dismisses]", ({ form }) => (form.hidden = true));
on("keydown", "#field-form textarea", ({ form }, event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});
