// The URL holds all of a view's state, so that it can be shared: #/TENANT/SECTION/NAME?PARAMS

/** @typedef {{ path: string, tenant: string, section: string, name: string }} Route */
/** @typedef {Record<string, string | number | null | undefined>} Params */

// Names go into API paths unescaped, so this must admit nothing that could alter a path.
const NAME = /^[a-z\d@][\w.-]*$/i;

function split(href = location.hash) {
  const [path, ...search] = href.slice(1).split("?");
  return { path, params: new URLSearchParams(search.join("?")) };
}

/** @param {string} text */
export const isName = (text) => NAME.test(text);

/** @returns {Route | null} Null if the URL is not a well-formed dashboard route. */
export function currentRoute() {
  const { path } = split();
  const parts = path.split("/").filter(Boolean);
  const [tenant = "", section = "", name = ""] = parts;
  return parts.length <= 3 && parts.every(isName) ? { path, tenant, section, name } : null;
}

/** @param {string} name */
export const param = (name) => split().params.get(name);

/**
 * Whether the page has this address's path and all of its parameters.
 * @param {string} href
 */
export function isShown(href) {
  const { path, params } = split(href);
  return path === split().path && [...params].every(([name, value]) => param(name) === value);
}

/**
 * Sets or removes a URL parameter, without adding an entry to the browser's history.
 * @param {string} name
 * @param {string | null} value
 */
export function setParam(name, value) {
  const { path, params } = split();
  history.replaceState(
    history.state,
    "",
    `#${path}${query({ ...Object.fromEntries(params), [name]: value })}`,
  );
  dispatchEvent(new Event("paramchange"));
}

/**
 * Builds a query string, leaving out parameters with a falsy value.
 * @param {Params} params
 */
export function query(params) {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(params)) {
    if (value) search.set(name, String(value));
  }
  return search.size > 0 ? `?${search}` : "";
}
