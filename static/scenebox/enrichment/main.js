// The pages of similarity, the map and duplicates.
import { on } from "../core/events.js";
import "../query_box.js";

on("change", "[data-submits]", ({ form }) => form.requestSubmit());
if (document.getElementById("plot")) import("./plot.js");
if (document.querySelector("[data-group] input")) import("./keeping.js");
