/** @import { Tenant } from "../api/tenant.js" */
/** @import { Switch } from "../api/types.js" */
/** @import { Action } from "../ui/button.js" */
import { messageOf } from "../api/http.js";
import { refresh } from "../api/live.js";
import { h, render } from "../lib/dom.js";
import { field } from "../ui/blocks.js";
import { dialogButtons, openDialog } from "../ui/dialog.js";
import { sentence } from "../ui/text.js";
import { toast } from "../ui/toast.js";

/** @param {Tenant} tenant @param {string} [name] Without one, the form asks. @returns {Action} */
export function upload(tenant, name) {
  const title = name ? `Upload a version of ${name}` : "Upload a handler";
  return {
    label: name ? "Upload a version" : "Upload a handler",
    icon: "upload",
    needs: "deploy",
    run: () => openDialog(title, (dialog) => drawForm(dialog, tenant, name)),
  };
}

/**
 * @param {HTMLDialogElement} dialog
 * @param {Tenant} tenant
 * @param {string | undefined} name
 * @param {{ busy?: boolean, failure?: string }} [state]
 */
function drawForm(dialog, tenant, name, { busy, failure } = {}) {
  /** @param {SubmitEvent} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    if (busy) return;
    const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
    drawForm(dialog, tenant, name, { busy: true });
    try {
      toast("good", await deploy(tenant, name ?? String(form.get("name")), form));
      dialog.close();
      refresh();
    } catch (error) {
      // Closing the dialog does not stop an upload, so its end must be told elsewhere.
      if (!dialog.open) toast("bad", messageOf(error));
      drawForm(dialog, tenant, name, { failure: messageOf(error) });
    }
  };
  const submit = h(
    "button.button.primary",
    { "aria-disabled": busy && "true" },
    busy ? "Compiling…" : "Deploy",
  );
  render(dialog, [
    h("h2", dialog.ariaLabel),
    h(
      "form",
      { onsubmit },
      !name &&
        field("Name", "It serves the queue of the same name.", {
          name: "name",
          required: true,
          pattern: "[A-Za-z0-9][\\w.\\-]{0,63}",
          autocomplete: "off",
        }),
      field("Component", "The .wasm file that the handler's build makes.", {
        name: "component",
        type: "file",
        accept: ".wasm",
        required: true,
      }),
      field("Manifest", "Optional. Without a handler.toml, the active version's is kept.", {
        name: "manifest",
        type: "file",
        accept: ".toml",
      }),
      name &&
        field(
          "Canary percentage",
          "Optional. Without one, the new version takes every job at once.",
          { name: "canary", type: "number", min: 1, max: 99 },
        ),
      failure && h("p.failure", { role: "alert" }, sentence(failure)),
      dialogButtons(dialog, submit),
    ),
  ]);
}

/** @param {Tenant} tenant @param {string} name @param {FormData} form */
async function deploy(tenant, name, form) {
  const manifest = /** @type {File} */ (form.get("manifest"));
  /** @type {Switch} */
  const { version, canary, changed } = await tenant.send("PUT", `handlers/${name}`, {
    component: await base64(/** @type {File} */ (form.get("component"))),
    manifest: manifest.name ? await manifest.text() : undefined,
    canary: Number(form.get("canary")) || null,
  });
  if (!changed) return `nothing changed: ${name} already runs this`;
  if (canary)
    return `version ${canary.version} of ${name} is a canary with ${canary.percent}% of the attempts`;
  return `version ${version} of ${name} now runs every job`;
}

/** @param {File} file @returns {Promise<string>} */
function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(",")[1] ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}
