// Listens to parts of the page that come and go, and to the keyboard.

export function on(type, selector, handle, options) {
  const listener = (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  };
  document.addEventListener(type, listener, options);
}

export function emit(name, detail) {
  document.dispatchEvent(new CustomEvent(name, { detail }));
}

export function isTyping({ target }) {
  return target.matches?.("input:not([type=checkbox], [type=range]), textarea, select") || target.isContentEditable;
}

/** Binds keys that work while `dialog` is the topmost one or, with null, while none is open. A handler declines with false. */
export function onKeys(dialog, handlers) {
  document.addEventListener("keydown", (event) => {
    const { key, target } = event;
    const isOnTop = ([...document.querySelectorAll("dialog:modal")].find((open) => open !== dialog) ?? null) === null;
    const belongsToControl = (key.startsWith("Arrow") && target.type === "range") || (key === " " && target.matches("button, input, summary"));
    const hasModifier = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
    if (!isOnTop || dialog?.open === false || hasModifier || belongsToControl || isTyping(event) || event.defaultPrevented) return;
    const handle = handlers[key.length === 1 ? key.toLowerCase() : key];
    if (handle && handle(event) !== false) event.preventDefault();
  });
}

export function debounced(work, delay) {
  let timer;
  return (...values) => {
    clearTimeout(timer);
    timer = setTimeout(work, delay, ...values);
  };
}
