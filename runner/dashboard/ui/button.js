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
 * @property {Question} [question] Asked first, if it cannot be undone.
 * @property {() => Promise<string>} run Gives what to tell the user, if anything.
 */

/**
 * Nothing, if the token may not do it.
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
