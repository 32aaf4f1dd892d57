// All that a button can do to a handler's versions, short of uploading one.

/** @import { Tenant } from "../api/tenant.js" */
/** @import { Switch, Version } from "../api/types.js" */
/** @import { Action } from "../ui/button.js" */

/** @typedef {{ active?: number, canary?: number }} Expected */

/** @param {Version[]} versions */
export const serving = (versions) => ({
  active: versions.find(({ active }) => active),
  canary: versions.find(({ canary }) => canary !== null),
});

/** @param {Version} version */
export const failureRate = ({ done, failed }) => (failed > 0 ? failed / (done + failed) : 0);

/**
 * A canary can withdraw itself at any moment, so the runner is told what the button showed.
 * @param {Tenant} tenant
 * @param {string} name
 * @param {"promote" | "rollback"} verb
 * @param {Expected} expected
 */
async function change(tenant, name, verb, { active = 0, canary = 0 }) {
  const path = `handlers/${name}/${verb}?active=${active}&canary=${canary}`;
  /** @type {Switch} */
  const { version } = await tenant.send("POST", path);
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
  run: () =>
    change(tenant, active.name, "promote", { active: active.version, canary: canary.version }),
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
  run: () =>
    change(tenant, active.name, "rollback", { active: active.version, canary: canary.version }),
});

/**
 * @param {Tenant} tenant
 * @param {Version} active
 * @param {Version} previous
 * @returns {Action}
 */
export const rollBack = (tenant, { name, version }, previous) => ({
  label: "Roll back",
  icon: "undo",
  needs: "deploy",
  question: {
    title: `Roll back ${name}?`,
    body: `Version ${previous.version} takes over. Only a new upload brings version ${version} back.`,
    verb: "Roll back",
  },
  run: () => change(tenant, name, "rollback", { active: version }),
});

/**
 * A rollback undoes an undeploy.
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
