// Enter in the field picker picks the field that fits what was typed, even if the list has not caught up yet.
import { on } from "../../core/events.js";
import { fill, latestSignal, requestText } from "../../core/requests.js";
import { resultInfo } from "./results.js";

const nextSignal = latestSignal();

on("keydown", "[data-picks-for] input", async (input, event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  // Otherwise the key would also press the button that opens the picker, which gets the focus back.
  event.preventDefault();
  const typed = input.value;
  if (!typed.trim() || event.repeat) return;
  const asked = new URLSearchParams({ typed, evaluation: resultInfo().evaluation ?? "" });
  const html = await requestText(`${input.getAttribute("hx-get")}&${asked}`, { part: "field-list", signal: nextSignal() });
  if (input.value !== typed || !input.closest("dialog")?.open) return;
  const list = document.getElementById("field-list");
  fill(list, html);
  list.querySelector("[data-picks-field]")?.click();
});
