/** @import { Ability } from "../api/session.js" */
/** @import { Question } from "./dialog.js" */
/** @import { Icon } from "./icon.js" */
import { messageOf } from "../api/http.js";
import { refresh } from "../api/live.js";
import { can } from "../api/session.js";
import { h } from "../lib/dom.js";
import { confirm } from "./dialog.js";
import { icon } from "./icon.js";
import { disableUntil } from "./pointer.js";
import { toast } from "./toast.js";

/**
 * @typedef {object} Action
 * @property {string} label
 * @property {Icon} icon
 * @property {Ability} needs
 * @property {Question} [question] A confirmation, for an action that cannot be undone.
 * @property {() => Promise<string>} run Returns the message for a toast, or "" for none.
 */

/**
 * A button that runs the action, or null if the token lacks the ability that the action needs.
 * @param {Action} action
 * @param {"primary" | "quiet"} [look]
 */
export function button(action, look) {
  if (!can(action.needs)) return null;
  /** @param {MouseEvent} event */
  const onclick = async ({ currentTarget }) => {
    if (action.question && !(await confirm(action.question))) return;
    disableUntil(/** @type {Element} */ (currentTarget), perform(action));
  };
  return h(
    "button.button",
    { type: "button", class: look, onclick },
    icon(action.icon),
    action.label,
  );
}

/** @param {Action} action */
async function perform({ run }) {
  try {
    const outcome = await run();
    if (outcome) toast("good", outcome);
  } catch (error) {
    toast("bad", messageOf(error));
  }
  await refresh();
}
