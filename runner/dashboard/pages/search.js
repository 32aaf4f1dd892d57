/** @import { Tenant } from "../api/tenant.js" */
import { h } from "../lib/dom.js";
import { param } from "../lib/route.js";
import { jobTable } from "../parts/jobs.js";
import { empty, heading, missing, when } from "../ui/blocks.js";
import { icon } from "../ui/icon.js";
import { foreign } from "../ui/text.js";

const JOB_ID = /^[\da-f]{36}$/i;

/** @param {Tenant} tenant */
export function searchBox(tenant) {
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const text = String(
      new FormData(/** @type {HTMLFormElement} */ (event.target)).get("text"),
    ).trim();
    if (!text) return;
    location.hash = JOB_ID.test(text)
      ? tenant.href(`jobs/${text.toLowerCase()}`)
      : tenant.href("search", { key: text });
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
    heading(["Jobs with the key ", h("span.id", foreign(key, 255))]),
    h(
      "div.card",
      when(tenant.jobsWithKey(key), ({ jobs }) =>
        jobs.length > 0 ? jobTable(tenant, jobs) : none,
      ),
    ),
  ];
}
