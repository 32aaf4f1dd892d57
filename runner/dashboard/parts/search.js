/** @import { Live } from "../api/live.js" */
/** @import { Tenant } from "../api/tenant.js" */
/** @import { Job } from "../api/types.js" */
import { h } from "../lib/dom.js";
import { untrusted } from "../ui/text.js";

/** @param {string} key */
export const keyTitle = (key) => ["Jobs with the key ", h("span.id", untrusted(key, 255))];

/**
 * Spaces around the text may be part of a key, or left over from copying it, so both are tried.
 * @param {Tenant} tenant
 * @param {string} text
 * @returns {Live<{ jobs: Job[] }>}
 */
export function findByKey(tenant, text) {
  const exact = tenant.jobsWithKey(text);
  const trimmed = text.trim();
  return exact.value?.jobs.length === 0 && trimmed ? tenant.jobsWithKey(trimmed) : exact;
}
