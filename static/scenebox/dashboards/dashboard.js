import "../browse/query_box.js";
import "./arrange.js";
import { on } from "../core/events.js";

on("change", "#scope select", (select) => select.form.requestSubmit());
// After Back, a browser would show the choices that were made on leaving, above charts of the earlier ones.
addEventListener("pageshow", () => document.getElementById("scope").reset());
