/** @import { Child } from "../lib/dom.js" */
import { h, render } from "../lib/dom.js";
import { steadily } from "./pointer.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {string} body
 * @property {Child} [subject] Says which thing is meant.
 * @property {string} verb The button that goes ahead.
 * @property {string} [refusal] The button that does not, where "Cancel" could mean either.
 */

/**
 * Opens a modal dialog outside the page, where no refresh reaches its fields.
 * @param {string} title
 * @param {(dialog: HTMLDialogElement) => void} fill
 * @returns {Promise<string>} What it was closed with.
 */
export function openDialog(title, fill) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  fill(dialog);
  steadily(() => dialog.showModal());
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
export const closeDialog = (dialog, answer) => steadily(() => dialog.close(answer));

/**
 * The way out comes first, so that it has the focus.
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
