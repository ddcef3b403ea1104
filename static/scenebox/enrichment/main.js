// Runs the grid's panels for similarity, the map and duplicates, and searches with an image that is dropped or pasted.
import { replaceParameters } from "../browse/grid/address.js";
import { loadPanel } from "../browse/grid/panel.js";
import { navigate, resultInfo } from "../browse/grid/results.js";
import { openDialog, selectionFields } from "../browse/grid/selection.js";
import { on } from "../core/events.js";
import { showToast } from "../core/messages.js";
import { latestSignal, request } from "../core/requests.js";

const MAX_BYTES = 40 * 2 ** 20; // The server has the same limit. This saves the upload.
const nextUpload = latestSignal();

async function searchWithImage(files) {
  if (files.length !== 1) return showToast("Search with one image at a time. To add files to the project, drop them on the Data page.", "error");
  if (files[0].size > MAX_BYTES) return showToast(`An image to search with may have at most ${MAX_BYTES / 2 ** 20} MB.`, "error");
  const form = new FormData();
  form.append("file", files[0]);
  const { image } = await (await request("similar/images/", { form, signal: nextUpload() })).json();
  await navigate({ image, panel: "similar" });
}

const takesImages = () => !document.querySelector("dialog:modal, .first-steps");
const markDropping = (isDropping) => document.querySelector("main").classList.toggle("is-dropping", isDropping);

async function showPlot() {
  const plot = document.getElementById("plot");
  if (plot) (await import("./plot.js")).showPlot(plot);
}

document.addEventListener("dragover", (event) => {
  if (!event.dataTransfer.types.includes("Files") || !takesImages()) return;
  event.preventDefault();
  markDropping(true);
});
document.addEventListener("dragleave", ({ relatedTarget }) => relatedTarget || markDropping(false));
document.addEventListener("drop", (event) => {
  markDropping(false);
  if (!event.dataTransfer.files.length || !takesImages()) return;
  event.preventDefault();
  searchWithImage(event.dataTransfer.files);
});
document.addEventListener("paste", ({ clipboardData: { files, types } }) => {
  // Cells that are copied from a spreadsheet come with a picture of themselves.
  if (files.length && !types.includes("text/plain") && takesImages()) searchWithImage(files);
});
on("click", "#chooses-image", () => document.getElementById("query-image").click());
on("change", "#query-image", (input) => {
  const files = [...input.files];
  input.value = "";
  if (files.length) searchWithImage(files);
});
on("submit", "#text-search", (form, event) => {
  event.preventDefault();
  navigate({ text: form.elements.text.value.trim() });
});
on("change", "[data-sets-parameter]", ({ name, value }) => navigate({ [name]: value }));
on("change", "#colour", ({ value }) => {
  replaceParameters({ colour: value });
  loadPanel();
});
on("click", "[data-finds-like]", ({ dataset: { findsLike: like } }) => {
  // A link to one asset opens a grid of that asset alone, among which nothing else could be found.
  const q = resultInfo().query === `asset.id = "${like.split(":")[0]}"` ? "" : resultInfo().query;
  navigate({ q, like, lasso: "", panel: "similar", mode: like.includes(":") ? "objects" : "" });
});
on("click", "[data-keeps-best]", ({ value }) => {
  openDialog("keep-best", { ...(selectionFields() ?? { all: "1" }), within: value, shown: resultInfo().shown });
});
document.addEventListener("panel", showPlot);
showPlot();
