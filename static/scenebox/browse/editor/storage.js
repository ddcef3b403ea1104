// Keeps values in the browser, apart for each user and project. Storage may be full or switched off, which is no error.

const PREFIX = `scenebox-editor-1:${document.body.dataset.user}:${location.pathname}:`;

function attempt(work) {
  try {
    return work();
  } catch {
    return null;
  }
}

/** With `isForTab`, a value lasts through reloads of this tab, and no other tab sees it. */
const getStorage = (isForTab) => (isForTab ? sessionStorage : localStorage);

export const readLocal = (name, isForTab) => attempt(() => JSON.parse(getStorage(isForTab).getItem(PREFIX + name)));

/** Stores a value, or with null removes it. */
export function writeLocal(name, value, isForTab) {
  attempt(() => (value === null ? getStorage(isForTab).removeItem(PREFIX + name) : getStorage(isForTab).setItem(PREFIX + name, JSON.stringify(value))));
}

export function listLocal(start) {
  const names = attempt(() => Object.keys(localStorage)) ?? [];
  return names.filter((name) => name.startsWith(PREFIX + start)).map((name) => readLocal(name.slice(PREFIX.length))).filter(Boolean);
}
