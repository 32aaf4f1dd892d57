import { hasStatus, messageOf } from "../api/http.js";
import { redraw } from "../api/live.js";
import { expired, signIn, signOut } from "../api/session.js";
import { h } from "../lib/dom.js";
import { currentRoute } from "../lib/route.js";
import { field } from "../ui/blocks.js";
import { sentence } from "../ui/text.js";

const BLANK = { busy: false, needsTenant: false, failure: "" };
let state = BLANK;

/**
 * Signs in from `#token=TOKEN&tenant=NAME`, after removing the token from the browser's history.
 */
export function signInFromLink() {
  // A `+` is part of the token, not a space.
  const params = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
  const token = params.get("token");
  if (token === null) return;
  history.replaceState(null, "", "#/");
  signOut();
  attempt(token, params.get("tenant"));
}

/** @param {string} token @param {string | null} tenant */
async function attempt(token, tenant) {
  state = { ...state, busy: true, failure: "" };
  redraw();
  try {
    await signIn(token, tenant);
    state = BLANK;
  } catch (error) {
    // A token does not name its tenant, so without the name a valid one gets 401 like a wrong one.
    const unplaced = hasStatus(error, 401) && !tenant;
    const failure = unplaced
      ? "this is not the admin token. If it is a tenant's, name the tenant"
      : messageOf(error);
    state = { busy: false, needsTenant: unplaced || Boolean(tenant), failure };
  }
  redraw();
}

export function signInPage() {
  const { busy, needsTenant } = state;
  const failure = state.failure || (expired && !busy && "the token has expired or was revoked");
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
    if (!busy) attempt(String(form.get("token")).trim(), String(form.get("tenant") ?? "").trim());
  };
  return h(
    "main.sign-in",
    { key: "sign-in" },
    h(
      "form.card",
      { onsubmit },
      h("img", { src: "assets/icon.svg", alt: "", width: 44, height: 44 }),
      h("h1", "Sign in to duly"),
      field(
        "Token",
        "The admin token is in .duly/token. A tenant's comes from duly token create.",
        {
          name: "token",
          type: "password",
          required: true,
          autofocus: true,
          autocomplete: "off",
        },
      ),
      needsTenant &&
        field("Tenant", "The tenant that the token was made for.", {
          name: "tenant",
          value: currentRoute()?.tenant,
          autocapitalize: "off",
        }),
      failure && h("p.failure", { role: "alert" }, sentence(failure)),
      h("button.button.primary", { "aria-disabled": busy && "true" }, "Sign in"),
    ),
  );
}
