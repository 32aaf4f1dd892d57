/** @import { Tenant } from "../api/tenant.js" */
/** @import { Problem } from "./diagnosis.js" */
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { shorten } from "../ui/blocks.js";
import { button } from "../ui/button.js";
import { icon } from "../ui/icon.js";
import { excerpt } from "../ui/text.js";

const FIRST_PROBLEMS = 6;

/** @param {Tenant} tenant @param {Problem[]} problems */
export function problemList(tenant, problems) {
  const [shown, more] = shorten("problems", problems, FIRST_PROBLEMS);
  const rows = shown.map((problem, index) =>
    row(index < FIRST_PROBLEMS ? withCause(tenant, problem) : problem),
  );
  return h("section.card.problems", { "aria-label": "Problems" }, h("ul", rows), more);
}

/**
 * Adds the commonest error to a problem of dead letters.
 * @param {Tenant} tenant
 * @param {Problem} problem
 * @returns {Problem}
 */
function withCause(tenant, problem) {
  if (problem.kind !== "dead" || !problem.queue) return problem;
  const [commonest, ...others] = tenant.errors(problem.queue).value?.errors ?? [];
  const advice = others.length > 0 ? `and ${plural(others.length, "other error")}` : undefined;
  return { ...problem, quote: commonest?.example, advice };
}

/** @param {Problem} problem */
function row({ kind, queue, tone, title, advice, quote, href, mend }) {
  const elsewhere = href && href !== location.hash.split("?")[0];
  return h(
    `li.problem.${tone}`,
    { key: `${kind} ${queue?.name}` },
    h("span.emblem", icon(tone === "bad" ? "alert" : "warning")),
    h(
      "div.words",
      h("strong", title),
      h("p", quote && excerpt(quote), advice && h("span", advice)),
    ),
    h(
      "div.tools",
      elsewhere && h("a.button", { href, class: mend && "quiet" }, "Inspect"),
      mend && button(mend, "primary"),
    ),
  );
}
