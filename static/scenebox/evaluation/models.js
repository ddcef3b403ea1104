// Lets the Models page compare evaluations once two of the same task are ticked.
import { on } from "../core/events.js";

function showChoice() {
  const hint = document.getElementById("compare-hint");
  if (!hint) return;
  const ticked = [...document.querySelectorAll("[name=chosen]:checked")];
  const isPair = ticked.length === 2;
  const isReady = isPair && ticked[0].dataset.task === ticked[1].dataset.task;
  hint.textContent = isReady ? "The older one is the baseline." : isPair ? "These two have different tasks." : "Tick two to compare them.";
  hint.nextElementSibling.disabled = !isReady;
  hint.nextElementSibling.classList.toggle("primary", isReady);
}

on("change", "[name=chosen]", showChoice);
document.addEventListener("htmx:afterSwap", showChoice);
addEventListener("pageshow", showChoice);
showChoice();
