// Who is signed in. The token lives in sessionStorage, so it goes when the tab is closed.

/** @import { Options } from "./http.js" */
/** @import { Identity } from "./types.js" */
import { isName } from "../lib/route.js";
import { ApiError, hasStatus, request } from "./http.js";

/** @typedef {Identity & { token: string }} Session */
/** @typedef {"read" | "deploy" | "operate" | "admin"} Ability */

const KEY = "duly.session";
const TIMEOUT_MS = 15_000;

/** @type {Session | null} */
export let session = JSON.parse(sessionStorage.getItem(KEY) ?? "null");

/** Whether the last session ended because the runner stopped taking its token. */
export let expired = false;

const withTimeout = () => ({ signal: AbortSignal.timeout(TIMEOUT_MS) });

/** @param {Session | null} next */
function setSession(next) {
  session = next;
  if (next) sessionStorage.setItem(KEY, JSON.stringify(next));
  else sessionStorage.removeItem(KEY);
  dispatchEvent(new Event("sessionchange"));
}

/** @param {string} token @param {string | null} tenant Optional only for the admin token. */
export async function signIn(token, tenant) {
  if (!/^[ -~]+$/.test(token)) throw new ApiError(400, "that is not a token");
  if (tenant && !isName(tenant)) throw new ApiError(400, "that is not a tenant's name");
  const home = tenant || (await firstTenant(token));
  /** @type {Identity} */
  const identity = await request(token, `tenants/${home}/whoami`, withTimeout());
  if (identity.scope === "enqueue") {
    throw new ApiError(403, "this token can only enqueue jobs, so there is nothing to show");
  }
  expired = false;
  setSession({ ...identity, token });
}

/** @param {string} token */
async function firstTenant(token) {
  /** @type {{ tenants: string[] }} */
  const { tenants } = await request(token, "tenants", withTimeout());
  return tenants.includes("default") ? "default" : tenants[0];
}

export const signOut = () => setSession(null);

/**
 * Whether the token has this ability. This only hides controls; the runner enforces access.
 * @param {Ability} ability
 */
export function can(ability) {
  if (!session) return false;
  if (ability === "admin") return session.admin;
  return session.scope === null || session.scope === ability;
}

/**
 * A request with the session's token.
 * @param {string} path
 * @param {Options} [options]
 */
export async function call(path, options) {
  const caller = session;
  try {
    return await request(caller?.token ?? "", path, options);
  } catch (error) {
    if (hasStatus(error, 401) && caller && caller === session) {
      expired = true;
      signOut();
    }
    throw error;
  }
}
