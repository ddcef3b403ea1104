// The page's address is its state. docs/browser.md lists the parameters.

const ORDER_PARAMETERS = ["sort", "text", "like", "image", "duplicates"];
const RESULT_PARAMETERS = ["q", "mode", "sensor", "f", "version", "lasso", "limit", "embeddings", ...ORDER_PARAMETERS];
const MODES_OF_DRIVES = ["frames", "sequences"];
const PARAMETERS_OF_ONE_MODE = ["like", "embeddings", "colour"];

export const address = () => new URLSearchParams(location.search);

/** Returns these parameters, with the version that the grid shows, if there is one. */
export const withVersion = (parameters = {}) => withChanges({ version: address().get("version") }, new URLSearchParams(parameters));

/** Returns the parameters with these changes. A list repeats a parameter, and an empty value leaves it out. */
export function withChanges(changes, parameters = address()) {
  for (const [name, value] of Object.entries(changes)) {
    parameters.delete(name);
    for (const each of Array.isArray(value) ? value : value ? [value] : []) parameters.append(name, each);
  }
  return parameters;
}

/** Adds what these changes imply: the grid has one order, assets and objects have embeddings of their own, and only a field sorts frames. */
export function withConsequences(changes) {
  const changesOrder = ORDER_PARAMETERS.some((name) => name in changes);
  const changesMode = "mode" in changes && (changes.mode === "objects") !== (address().get("mode") === "objects");
  const dropped = [...(changesOrder ? ORDER_PARAMETERS : []), ...(changesMode ? PARAMETERS_OF_ONE_MODE : [])];
  const rankings = ORDER_PARAMETERS.filter((name) => name !== "sort");
  if (MODES_OF_DRIVES.includes(changes.mode)) dropped.push(...rankings);
  else if (MODES_OF_DRIVES.includes(address().get("mode")) && rankings.some((name) => changes[name])) dropped.push("mode");
  return { ...Object.fromEntries(dropped.map((name) => [name, ""])), ...changes };
}

/** Returns the parameters that decide the results and the sidebar. */
export function resultParameters(parameters = address()) {
  return new URLSearchParams(RESULT_PARAMETERS.flatMap((name) => parameters.getAll(name).map((value) => [name, value])));
}

const toUrl = (parameters) => location.pathname + (parameters.size ? `?${parameters}` : "");

/** Goes to a new address, which Back undoes. */
export function push(parameters, state = null) {
  if (`${parameters}` !== `${address()}`) history.pushState(state, "", toUrl(parameters));
}

/** Changes the address without adding an entry to the history. */
export function replaceParameters(changes) {
  history.replaceState(history.state, "", toUrl(withChanges(changes)));
}
