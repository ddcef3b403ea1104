// The page's address is its state. docs/browser.md lists the parameters.

const OF_RESULTS = ["q", "sort", "mode", "f"];

export const address = () => new URLSearchParams(location.search);

/** A list gives a parameter several times; an empty value leaves it out. */
export function changed(changes, parameters = address()) {
  for (const [name, value] of Object.entries(changes)) {
    parameters.delete(name);
    for (const each of Array.isArray(value) ? value : value ? [value] : []) parameters.append(name, each);
  }
  return parameters;
}

/** The parameters that decide the results and the sidebar. */
export function ofResults(parameters = address()) {
  return new URLSearchParams(OF_RESULTS.flatMap((name) => parameters.getAll(name).map((value) => [name, value])));
}

const urlOf = (parameters) => location.pathname + (parameters.size ? `?${parameters}` : "");

/** Back undoes it. */
export function push(parameters, state = null) {
  if (`${parameters}` !== `${address()}`) history.pushState(state, "", urlOf(parameters));
}

export function amend(changes) {
  history.replaceState(history.state, "", urlOf(changed(changes)));
}
