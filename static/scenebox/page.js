// Behaviour that every page shares: dialogs, menus, copy buttons, and messages for failed requests.

const toast = document.getElementById("toast");
let toastTimer;

function showFailure(text) {
  toast.textContent = text;
  toast.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), 10_000);
}

async function copySnippet(button) {
  const code = button.parentElement.querySelector("code");
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers offer the clipboard only over HTTPS and on localhost.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected: now copy";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  if (target.matches("[data-opens]")) document.getElementById(target.dataset.opens).showModal();
  if (target.matches("[data-closes]")) target.closest("dialog").close();
  if (target.matches("[data-copies]")) copySnippet(target);
});

document.addEventListener("htmx:responseError", ({ detail: { xhr } }) => {
  const isOurs = xhr.getResponseHeader("Content-Type")?.startsWith("text/plain");
  showFailure(isOurs ? xhr.responseText : `The server answered ${xhr.status}. Reload the page and try again.`);
});
document.addEventListener("htmx:sendError", () => showFailure("The server cannot be reached."));

const markFailed = (image) => image.closest?.(".picture")?.classList.add("failed");
document.addEventListener("error", ({ target }) => markFailed(target), true);
for (const image of document.images) if (image.complete && image.currentSrc && !image.naturalWidth) markFailed(image);
