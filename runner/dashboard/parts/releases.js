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
 * A rollback ends the canary if there is one, and otherwise replaces the active version. A canary
 * can withdraw itself at any moment, so this first checks that things are as the button showed.
 * @param {Tenant} tenant
 * @param {string} name
 * @param {"promote" | "rollback"} verb
 * @param {Expected} expected
 */
async function change(tenant, name, verb, expected) {
  const { active, canary } = serving(
    (await tenant.send("GET", `handlers/${name}/versions`)).versions,
  );
  if (active?.version !== expected.active || canary?.version !== expected.canary) {
    throw new Error(`the versions of ${name} have changed meanwhile, so nothing was done`);
  }
  /** @type {Switch} */
  const { version } = await tenant.send("POST", `handlers/${name}/${verb}`);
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

/** @param {Tenant} tenant @param {Version} active @returns {Action} */
export const rollBack = (tenant, { name, version }) => ({
  label: "Roll back",
  icon: "undo",
  needs: "deploy",
  question: {
    title: `Roll back ${name}?`,
    body: `The version before takes over. Only a new upload brings version ${version} back.`,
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
