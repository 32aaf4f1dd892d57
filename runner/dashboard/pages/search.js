/** @import { Tenant } from "../api/tenant.js" */
import { refresh } from "../api/live.js";
import { h } from "../lib/dom.js";
import { param } from "../lib/route.js";
import { jobTable } from "../parts/jobs.js";
import { findByKey, keyTitle } from "../parts/search.js";
import { empty, heading, missing, when } from "../ui/blocks.js";
import { icon } from "../ui/icon.js";

const JOB_ID = /^[\da-f]{36}$/;

/** @param {Tenant} tenant */
export function searchBox(tenant) {
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const key = String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("text"));
    if (!key) return;
    // A key can look like an id, so the job's page searches for it too.
    const id = key.trim().toLowerCase();
    location.hash = tenant.href(JOB_ID.test(id) ? `jobs/${id}` : "search", { key });
    // Repeating a search does not change the URL, so refetch explicitly.
    refresh();
  };
  const label = "Find a job by id or key";
  return h(
    "form.search",
    { role: "search", onsubmit },
    icon("search"),
    h("input", {
      id: "search",
      name: "text",
      type: "search",
      value: param("key") ?? "",
      placeholder: label,
      "aria-label": label,
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
    }),
    h("kbd", { "aria-hidden": "true" }, "/"),
  );
}

/** @param {Tenant} tenant */
export function searchPage(tenant) {
  const key = param("key");
  if (!key) return missing("Search", "Type a job's id or key in the box above");
  const none = empty(
    "search",
    "No job has this key",
    h("p", "A key must match in full. An id has 36 hex digits."),
  );
  return [
    heading(keyTitle(key)),
    h(
      "div.card",
      when(findByKey(tenant, key), ({ jobs }) => (jobs.length > 0 ? jobTable(tenant, jobs) : none)),
    ),
  ];
}
