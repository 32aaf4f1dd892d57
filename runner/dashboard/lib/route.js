// The address holds all that a colleague needs to see the same view: #/TENANT/SECTION/NAME?PARAMS

/** @typedef {{ path: string, tenant: string, section: string, name: string }} Route */
/** @typedef {Record<string, string | number | null | undefined>} Params */

// Names go into the API's paths as they are, so nothing but a name may pass.
const NAME = /^[a-z\d@][\w.-]*$/i;

function split(href = location.hash) {
  const [path, ...search] = href.slice(1).split("?");
  return { path, params: new URLSearchParams(search.join("?")) };
}

/** @param {string} text */
export const isName = (text) => NAME.test(text);

/** @returns {Route | null} Null if the address is none of ours. */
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
 * Changes the view without adding to the history.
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
 * Leaves out what is empty.
 * @param {Params} params
 */
export function query(params) {
  const search = new URLSearchParams();
  for (const [name, value] of Object.entries(params)) {
    if (value) search.set(name, String(value));
  }
  return search.size > 0 ? `?${search}` : "";
}
