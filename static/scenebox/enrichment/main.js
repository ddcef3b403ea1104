// Starts the pages for similarity search, the map and duplicates, and loads the script that each needs.
import { on } from "../core/events.js";
import "../browse/query_box.js";

on("change", "[data-submits]", ({ form }) => form.requestSubmit());
if (document.getElementById("plot")) import("./plot.js");
if (document.querySelector("[data-group] input")) import("./deduplicate.js");
