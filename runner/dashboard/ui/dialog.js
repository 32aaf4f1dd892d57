/** @import { Child } from "../lib/dom.js" */
import { h, render } from "../lib/dom.js";

/** @typedef {{ title: string, body: string, verb: string }} Question */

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
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue);
    };
  });
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}

/**
 * The way out comes first, so that it has the focus.
 * @param {HTMLDialogElement} dialog
 * @param {Child} proceed
 */
export const dialogButtons = (dialog, proceed) =>
  h(
    "footer",
    h("button.button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
    proceed,
  );

/** @param {Question} question */
export async function confirm({ title, body, verb }) {
  const answer = await openDialog(title, (dialog) => {
    const onclick = () => dialog.close("yes");
    const proceed = h("button.button.destructive", { type: "button", onclick }, verb);
    render(dialog, [h("h2", title), h("p", body), dialogButtons(dialog, proceed)]);
  });
  return answer === "yes";
}
