// Opens and closes dialogs and menus. Whatever is loaded into #dialog is shown.
import { on, onKeys } from "./events.js";
import { showToast } from "./messages.js";

const loaded = document.getElementById("dialog");
const menus = () => document.querySelectorAll(".menu[open]");

export function openHelp() {
  document.getElementById("help").showModal();
}

on("click", "[data-opens]", (button) => document.getElementById(button.dataset.opens).showModal());
on("click", "[data-closes]", (button) => button.closest("dialog").close());
on("pointerdown", "dialog.card", (dialog, { target, clientX: x, clientY: y }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
});
loaded.addEventListener("htmx:afterSwap", ({ target }) => target === loaded && !loaded.open && loaded.showModal());
document.addEventListener("done", ({ detail }) => {
  loaded.close();
  showToast(detail.message);
});

document.addEventListener("click", ({ target }) => {
  for (const menu of menus()) if (!menu.firstElementChild.contains(target)) menu.open = false;
});
// A part that refreshes itself would close the menu that is open in it.
on("htmx:beforeSwap", "[data-rests-for-menus]:has(.menu[open])", (part, event) => event.target === part && event.preventDefault());
onKeys(null, {
  "?": openHelp,
  Escape: () => menus().length > 0 && menus().forEach((menu) => (menu.open = false)),
});
