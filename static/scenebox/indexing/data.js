// Runs on the Data page. It sends the files that are dropped or chosen, and takes a folder from the dialog into the form.
import { on } from "../core/events.js";

const form = document.getElementById("add-files");
const [sending, errors] = [".sending", "[data-errors]"].map((selector) => form.querySelector(selector));
const [MAX_BYTES, MAX_FILES] = [Number(form.dataset.maxBytes), Number(form.dataset.maxFiles)];
const ADVICE = "Add them in parts, or put them where the server can index them.";
const isHidden = (name) => name.startsWith(".");
const formatNumber = (number) => number.toLocaleString("en", { maximumFractionDigits: 1 });

function showStatus(text) {
  sending.hidden = !text;
  sending.firstElementChild.textContent = text;
}

/** Sends the `[path, file]` pairs as one file, so that all arrive or none. */
async function send(pairs) {
  if (!sending.hidden) throw new Error("Wait until the files before these have been sent.");
  errors.hidden = true;
  showStatus("Looking at the files…");
  try {
    const [files, listed] = [[], []];
    for await (const [path, file] of pairs) {
      if (sending.hidden) return;
      files.push(file);
      if (listed.push({ path, bytes: file.size }) > MAX_FILES) throw new Error(`At most ${formatNumber(MAX_FILES)} files can be added at once. ${ADVICE}`);
    }
    const joined = new File(files, "files");
    if (!joined.size) throw new Error("There is no file to add, or all are empty.");
    if (joined.size > MAX_BYTES) throw new Error(`At most ${MAX_BYTES / 2 ** 30} GB can be added at once. ${ADVICE}`);
    const transfer = new DataTransfer();
    transfer.items.add(joined);
    form.elements.file.files = transfer.files;
    form.elements.listing.value = JSON.stringify(listed);
    showStatus(form.reportValidity() ? `Sending ${formatNumber(files.length)} ${files.length === 1 ? "file" : "files"}, ${formatNumber(joined.size / 2 ** 20)} MB…` : "");
    form.requestSubmit();
  } catch (error) {
    showStatus("");
    Object.assign(errors, { hidden: false, textContent: error.message });
  }
  form.scrollIntoView({ block: "nearest" });
}

/** Yields the files at or under the dropped entries. Hidden files in a folder stay on this machine. */
async function* walk(entries) {
  for (const entry of entries) {
    if (entry instanceof File) yield [entry.name, entry];
    else if (entry.isFile) yield [entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))];
    else {
      // A reader gives a folder's entries a hundred at a time.
      const reader = entry.createReader();
      for (let some; (some = await new Promise(reader.readEntries.bind(reader))).length; ) {
        yield* walk(some.filter(({ name }) => !isHidden(name)));
      }
    }
  }
}

// The form for labels takes what is dropped on its own field.
const isOurs = ({ dataTransfer, target }) => dataTransfer.types.includes("Files") && target.type !== "file";
document.addEventListener("dragover", (event) => {
  if (form.classList.toggle("is-target", isOurs(event))) event.preventDefault();
});
document.addEventListener("dragleave", () => form.classList.remove("is-target"));
document.addEventListener("drop", async (event) => {
  form.classList.remove("is-target");
  if (!isOurs(event)) return;
  event.preventDefault();
  const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
  await send(walk(items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile())));
});

on("click", "[data-chooses]", ({ dataset }) => document.getElementById(dataset.chooses).click());
on("change", "#chosen-files, #chosen-folder", async (input) => {
  const pairs = [...input.files].map((file) => [file.webkitRelativePath || file.name, file]);
  input.value = ""; // Choosing the same files again must be a change too.
  await send(pairs.filter(([path]) => !path.split("/").slice(1).some(isHidden)));
});
on("click", "[data-stops]", () => {
  htmx.trigger(form, "htmx:abort");
  showStatus("");
});
for (const type of ["htmx:beforeOnLoad", "htmx:afterRequest"]) form.addEventListener(type, () => showStatus(""));
addEventListener("beforeunload", (event) => sending.hidden || event.preventDefault());

on("click", "[data-fills-source]", (button) => {
  const { source, set } = document.getElementById("index-form").elements;
  button.closest("dialog").close();
  source.value = button.value;
  set.closest("details").open = true;
  set.focus();
});
