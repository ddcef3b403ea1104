// The theme gives its captions no level for screen readers, and a keyboard no way to scroll wide code and tables.
for (const caption of document.querySelectorAll('.caption[role="heading"]')) caption.setAttribute("aria-level", "2");
for (const block of document.querySelectorAll("article :is(pre, .table-wrapper)")) {
  if (block.matches(".mermaid") || block.scrollWidth > block.clientWidth) block.tabIndex = 0;
}
// Sphinx indents a long signature with a definition list that has no terms.
for (const list of document.querySelectorAll(".sig dl")) list.setAttribute("role", "presentation");
