/** @import { Child } from "../lib/dom.js" */
import { h, render } from "../lib/dom.js";
import { withClickGuard } from "./pointer.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} body
 * @property {Child} [subject] Identifies what the action applies to.
 * @property {string} verb The label of the button that confirms.
 * @property {string} [refusal] The other button's label, where "Cancel" would be ambiguous.
 */

/**
 * Opens a modal dialog outside the page's root, so that a refresh cannot reset its fields.
 * @param {string} title
 * @param {(dialog: HTMLDialogElement) => void} fill
 * @returns {Promise<string>} The dialog's `returnValue`, once it closes.
 */
export function openDialog(title, fill) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  fill(dialog);
  withClickGuard(() => dialog.showModal());
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) closeDialog(dialog);
}

/** @param {HTMLDialogElement} dialog @param {string} [answer] */
export const closeDialog = (dialog, answer) => withClickGuard(() => dialog.close(answer));

/**
 * A dialog's footer. The cancel button comes first, so that it gets the focus.
 * @param {HTMLDialogElement} dialog
 * @param {Child} proceed
 * @param {string} [refusal]
 */
export const dialogButtons = (dialog, proceed, refusal = "Cancel") =>
  h(
    "footer",
    h("button.button", { type: "button", onclick: () => closeDialog(dialog) }, refusal),
    proceed,
  );

/** @param {Question} question */
export async function confirm({ title, body, subject, verb, refusal }) {
  const answer = await openDialog(title, (dialog) => {
    const onclick = () => closeDialog(dialog, "yes");
    const proceed = h("button.button.destructive", { type: "button", onclick }, verb);
    render(dialog, [
      h("h2", title),
      h("p", body),
      subject,
      dialogButtons(dialog, proceed, refusal),
    ]);
  });
  return answer === "yes";
}
