import { redraw } from "../api/live.js";
import { h } from "../lib/dom.js";
import { icon } from "./icon.js";
import { sentence } from "./text.js";

const SHOWN_MS = 6000;

/** @type {{ tone: "good" | "bad", message: string } | null} */
let latest = null;
let timer = 0;

/**
 * Shows an action's outcome. A success goes away by itself, and a failure stays until dismissed.
 * @param {"good" | "bad"} tone
 * @param {string} message
 */
export function toast(tone, message) {
  dismissToast();
  latest = { tone, message };
  if (tone === "good") timer = setTimeout(dismissToast, SHOWN_MS);
}

export function dismissToast() {
  clearTimeout(timer);
  latest = null;
  redraw();
}

export const toasts = () =>
  h(
    "div.toasts",
    { role: "status" },
    latest &&
      h(
        `div.toast.${latest.tone}`,
        icon(latest.tone === "good" ? "check" : "alert"),
        h("p", sentence(latest.message)),
        h(
          "button.button.quiet",
          { type: "button", "aria-label": "Dismiss", onclick: dismissToast },
          icon("close"),
        ),
      ),
  );
