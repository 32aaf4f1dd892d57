// The dialog that uploads a component. `deploy.js` sends what it collects.

/** @import { Tenant } from "../api/tenant.js" */
/** @import { Action } from "../ui/button.js" */
/** @import { Serving } from "./versions.js" */
import { messageOf } from "../api/http.js";
import { refresh } from "../api/live.js";
import { h, render } from "../lib/dom.js";
import { field } from "../ui/blocks.js";
import { closeDialog, dialogButtons, openDialog } from "../ui/dialog.js";
import { disableUntil } from "../ui/pointer.js";
import { sentence } from "../ui/text.js";
import { toast } from "../ui/toast.js";
import { deploy } from "./deploy.js";

/** @typedef {{ tenant: Tenant, name?: string, shown: Serving }} Target */

/**
 * @param {Tenant} tenant
 * @param {string} [name] The handler's name. Without one, the form asks for it.
 * @param {Serving} [shown] The versions on the page. Replacing any others takes a confirmation.
 * @returns {Action}
 */
export function upload(tenant, name, shown = {}) {
  const title = name ? `Upload a version of ${name}` : "Upload a handler";
  return {
    label: name ? "Upload a version" : "Upload a handler",
    icon: "upload",
    needs: "deploy",
    run: () => openDialog(title, (dialog) => drawForm(dialog, { tenant, name, shown })),
  };
}

/**
 * Submits the form. Closing the dialog in any way cancels the upload.
 * @param {HTMLDialogElement} dialog
 * @param {Target} target
 * @param {FormData} form
 */
async function submit(dialog, target, form) {
  const { tenant, name = String(form.get("name")), shown } = target;
  const cancellation = new AbortController();
  dialog.addEventListener("close", () => cancellation.abort());
  drawForm(dialog, target, { busy: true });
  try {
    const outcome = await deploy(tenant, name, shown, form, cancellation.signal);
    if (outcome === null) return drawForm(dialog, target);
    toast("good", outcome);
    closeDialog(dialog);
  } catch (error) {
    if (dialog.open) drawForm(dialog, target, { failure: messageOf(error) });
    else toast("bad", messageOf(error));
  }
  refresh();
}

/**
 * @param {HTMLDialogElement} dialog
 * @param {Target} target
 * @param {{ busy?: boolean, failure?: string }} [state]
 */
function drawForm(dialog, target, { busy, failure } = {}) {
  /** @param {SubmitEvent} event */
  const onsubmit = (event) => {
    event.preventDefault();
    if (busy || !event.submitter) return;
    const form = new FormData(/** @type {HTMLFormElement} */ (event.target));
    disableUntil(event.submitter, submit(dialog, target, form));
  };
  render(dialog, [
    h("h2", dialog.ariaLabel),
    h(
      "form",
      { onsubmit },
      fields(target),
      failure && h("p.failure", { role: "alert" }, sentence(failure)),
      dialogButtons(dialog, h("button.button.primary", busy ? "Compiling…" : "Deploy")),
    ),
  ]);
}

/** @param {Target} target */
const fields = ({ name, shown }) => [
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
  field("Manifest", "Optional. Without a handler.toml, the one that was active last is kept.", {
    name: "manifest",
    type: "file",
    accept: ".toml",
  }),
  shown.active &&
    field("Canary percentage", "Optional. Without one, the new version takes every job at once.", {
      name: "canary",
      type: "number",
      min: 1,
      max: 99,
    }),
];
