/** @import { Ability } from "../api/session.js" */
/** @import { Question } from "./dialog.js" */
/** @import { Icon } from "./icon.js" */
import { messageOf } from "../api/http.js";
import { refresh } from "../api/live.js";
import { can } from "../api/session.js";
import { h } from "../lib/dom.js";
import { confirm } from "./dialog.js";
import { icon } from "./icon.js";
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
  const onclick = ({ currentTarget, detail: clicks }) => {
    // By its second click, a double click may be over another button than it meant.
    if (clicks < 2) perform(action, /** @type {Element} */ (currentTarget));
  };
  return h(
    "button.button",
    { type: "button", class: look, onclick },
    icon(action.icon),
    action.label,
  );
}

/** @param {Action} action @param {Element} trigger */
async function perform({ question, run }, trigger) {
  if (trigger.ariaDisabled || (question && !(await confirm(question)))) return;
  // `disabled` would drop the focus.
  trigger.ariaDisabled = "true";
  try {
    const outcome = await run();
    if (outcome) toast("good", outcome);
  } catch (error) {
    toast("bad", messageOf(error));
  }
  await refresh();
  trigger.ariaDisabled = null;
}
