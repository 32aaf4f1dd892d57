// Deploys an uploaded component, and asks first if it would replace a version that the user has not
// seen.

/** @import { Tenant } from "../api/tenant.js" */
/** @import { Switch, Version } from "../api/types.js" */
/** @import { Question } from "../ui/dialog.js" */
/** @import { Serving } from "./versions.js" */
import { messageOf } from "../api/http.js";
import { confirm } from "../ui/dialog.js";
import { expecting, serving } from "./versions.js";

// How long to wait after a cancelled upload, so that a version switch already under way has ended.
const SWITCH_MS = 1000;

/**
 * @param {Tenant} tenant
 * @param {string} name
 * @param {Serving} shown
 * @param {FormData} form
 * @param {AbortSignal} signal Cancels the upload.
 * @returns {Promise<string | null>} What to tell the user, or null if they decline to deploy.
 */
export async function deploy(tenant, name, shown, form, signal) {
  const [body, live] = await Promise.all([readForm(form), fetchServing(tenant, name)]);
  const isSurprise = expecting(live) !== expecting(shown);
  if (isSurprise && !signal.aborted && !(await confirm(replacing(name, live)))) return null;
  try {
    return describe(
      name,
      await tenant.send("PUT", `handlers/${name}${expecting(live)}`, { body, signal }),
    );
  } catch (error) {
    if (signal.aborted) return checkCancelled(tenant, name, live);
    throw error;
  }
}

/** @param {string} name @param {Serving} live @returns {Question} */
function replacing(name, live) {
  if (!live.active) {
    const body = "It has been undeployed since you opened this form.";
    return {
      title: `Deploy ${name} again?`,
      body,
      verb: "Deploy it",
      refusal: "Leave it undeployed",
    };
  }
  return {
    title: `Replace ${name}?`,
    body: `At present ${shares(name, live)}. Your upload would take over its jobs.`,
    verb: "Replace",
    refusal: `Keep version ${live.active.version}`,
  };
}

/**
 * Finds out whether a cancelled upload was deployed anyway. The request has no response, so this
 * compares the versions before and after.
 * @param {Tenant} tenant
 * @param {string} name
 * @param {Serving} before
 */
async function checkCancelled(tenant, name, before) {
  await new Promise((resolve) => setTimeout(resolve, SWITCH_MS));
  const after = await fetchServing(tenant, name).catch((error) => {
    throw new Error(
      `it is not known whether the upload was cancelled in time: ${messageOf(error)}`,
    );
  });
  if (shares(name, after) === shares(name, before))
    return "the upload was cancelled, and deployed nothing";
  throw new Error(
    `the versions had changed before the upload was cancelled: ${shares(name, after)}`,
  );
}

/** @param {Tenant} tenant @param {string} name @returns {Promise<Serving>} */
async function fetchServing(tenant, name) {
  /** @type {{ handlers: Version[] }} */
  const { handlers } = await tenant.send("GET", "handlers");
  if (!handlers.some((handler) => handler.name === name)) return {};
  return serving((await tenant.send("GET", `handlers/${name}/versions`)).versions);
}

/** @param {string} name @param {Serving} versions */
function shares(name, { active, canary }) {
  if (!active) return `no version of ${name} is active`;
  const beside = canary ? `, with version ${canary.version} as a ${canary.canary}% canary` : "";
  return `version ${active.version} of ${name} is active${beside}`;
}

/** @param {string} name @param {Switch} change */
function describe(name, { version, canary, changed }) {
  if (!changed) return `nothing changed: ${name} already runs this`;
  if (!canary) return `version ${version} of ${name} now runs every job`;
  return `version ${canary.version} of ${name} is a canary with ${canary.percent}% of the attempts`;
}

/** @param {FormData} form */
async function readForm(form) {
  const [component, manifest] = /** @type {File[]} */ ([
    form.get("component"),
    form.get("manifest"),
  ]);
  return {
    component: (await read(component, "readAsDataURL")).split(",")[1] ?? "",
    manifest: manifest.name ? await read(manifest, "readAsText") : undefined,
    canary: Number(form.get("canary")) || null,
  };
}

/**
 * @param {File} file
 * @param {"readAsDataURL" | "readAsText"} method
 * @returns {Promise<string>}
 */
function read(file, method) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    // Browsers refuse a file that has been edited or built again since it was chosen.
    reader.onerror = () =>
      reject(new Error(`${file.name} has changed or cannot be read: choose it again`));
    reader[method](file);
  });
}
