// Which duplicates to keep. Choices last over the pages of one filter; a group without one keeps its best.
import { on } from "../core/events.js";

const KEY = `scenebox-keep:${location.pathname}:${new URLSearchParams(location.search).get("q") ?? ""}`;
const chosen = JSON.parse(sessionStorage.getItem(KEY)) ?? {};
const boxesOf = (group) => [...group.querySelectorAll("input")];

function paint() {
  for (const group of document.querySelectorAll("[data-group]")) {
    const boxes = boxesOf(group);
    const kept = boxes.filter(({ value }) => chosen[group.dataset.group]?.includes(value));
    for (const box of boxes) box.checked = kept.length ? kept.includes(box) : box === boxes[0];
  }
  document.querySelector("[name=keep]").value = Object.values(chosen).flat().join(" ");
}

on("change", "[data-group]", (group) => {
  chosen[group.dataset.group] = boxesOf(group).flatMap(({ checked, value }) => (checked ? [value] : []));
  sessionStorage.setItem(KEY, JSON.stringify(chosen));
  paint();
});
paint();
