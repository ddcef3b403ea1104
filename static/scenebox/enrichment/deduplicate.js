// Remembers which duplicates the user has ticked, across all pages of one filter.
// A group in which nothing is ticked keeps its first asset, which is the best.
import { on } from "../core/events.js";

const query = new URLSearchParams(location.search).get("q") ?? "";
const storageKey = `scenebox-keep:${location.pathname}:${query}`;
const keptIdsByGroup = JSON.parse(sessionStorage.getItem(storageKey)) ?? {};

function getCheckboxes(group) {
  return [...group.querySelectorAll("input")];
}

function render() {
  for (const group of document.querySelectorAll("[data-group]")) {
    const checkboxes = getCheckboxes(group);
    const keptIds = keptIdsByGroup[group.dataset.group] ?? [];
    const kept = checkboxes.filter((checkbox) => keptIds.includes(checkbox.value));
    if (!kept.length) kept.push(checkboxes[0]);
    for (const checkbox of checkboxes) checkbox.checked = kept.includes(checkbox);
  }
  document.querySelector("[name=keep]").value = Object.values(keptIdsByGroup).flat().join(" ");
}

on("change", "[data-group]", (group) => {
  const ticked = getCheckboxes(group).filter((checkbox) => checkbox.checked);
  keptIdsByGroup[group.dataset.group] = ticked.map((checkbox) => checkbox.value);
  sessionStorage.setItem(storageKey, JSON.stringify(keptIdsByGroup));
  render();
});
render();
