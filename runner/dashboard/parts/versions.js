// The actions that buttons perform on a handler's versions. Uploading is in `upload.js`.

/** @import { Tenant } from "../api/tenant.js" */
/** @import { Switch, Tally, Version } from "../api/types.js" */
/** @import { Action } from "../ui/button.js" */

/** @typedef {{ active?: Version, canary?: Version }} Serving */

/** @param {Version[]} versions @returns {Serving} */
export const serving = (versions) => ({
  active: versions.find(({ active }) => active),
  canary: versions.find(({ canary }) => canary !== null),
});

/** @param {Tally} tally */
export const attempts = ({ done, failed }) => done + failed;

/** @param {Tally} tally */
export const failureRate = (tally) => (tally.failed > 0 ? tally.failed / attempts(tally) : 0);

/**
 * A query string that names the versions on the page, so that the runner refuses the request if
 * they have changed. A canary can be withdrawn at any moment.
 * @param {Serving} shown
 */
export const expecting = ({ active, canary }) =>
  `?active=${active?.version ?? 0}&canary=${canary?.version ?? 0}`;

/**
 * @param {Tenant} tenant
 * @param {string} name
 * @param {"promote" | "rollback"} verb
 * @param {Serving} shown
 */
async function change(tenant, name, verb, shown) {
  /** @type {Switch} */
  const { version } = await tenant.send("POST", `handlers/${name}/${verb}${expecting(shown)}`);
  return `version ${version} of ${name} now runs every job`;
}

/**
 * @param {Tenant} tenant
 * @param {Version} active
 * @param {Version} canary
 * @returns {Action}
 */
export const promote = (tenant, active, canary) => ({
  label: "Promote",
  icon: "up",
  needs: "deploy",
  run: () => change(tenant, active.name, "promote", { active, canary }),
});

/**
 * @param {Tenant} tenant
 * @param {Version} active
 * @param {Version} canary
 * @returns {Action}
 */
export const endCanary = (tenant, active, canary) => ({
  label: "Roll back canary",
  icon: "undo",
  needs: "deploy",
  run: () => change(tenant, active.name, "rollback", { active, canary }),
});

/**
 * @param {Tenant} tenant
 * @param {Version} active
 * @param {Version} previous
 * @returns {Action}
 */
export const rollBack = (tenant, active, previous) => ({
  label: "Roll back",
  icon: "undo",
  needs: "deploy",
  question: {
    title: `Roll back ${active.name}?`,
    body: `Version ${previous.version} takes over. Only a new upload brings version ${active.version} back.`,
    verb: "Roll back",
    refusal: `Keep version ${active.version}`,
  },
  run: () => change(tenant, active.name, "rollback", { active }),
});

/**
 * Redeploys an undeployed handler, which the API does as a rollback.
 * @param {Tenant} tenant
 * @param {string} name
 * @returns {Action}
 */
export const redeploy = (tenant, name) => ({
  label: "Redeploy",
  icon: "undo",
  needs: "deploy",
  run: () => change(tenant, name, "rollback", {}),
});
