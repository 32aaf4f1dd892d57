/** @import { Tenant } from "../api/tenant.js" */
/** @import { Problem } from "./diagnosis.js" */
import { h } from "../lib/dom.js";
import { plural } from "../lib/format.js";
import { isShown } from "../lib/route.js";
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
 * Quotes a cause in a problem: the most common error of dead letters, or one blocked job's error.
 * @param {Tenant} tenant
 * @param {Problem} problem
 * @returns {Problem}
 */
function withCause(tenant, problem) {
  const { kind, queue } = problem;
  if (queue && kind === "blocked") {
    const [job] = tenant.jobs(queue.name, { state: "blocked", limit: 1 }).value?.jobs ?? [];
    return { ...problem, quote: job?.error ?? undefined };
  }
  const groups = queue && kind === "dead" && tenant.errors(queue).value;
  if (!groups) return problem;
  const advice = groups.total > 1 && `and ${plural(groups.total - 1, "other error")}`;
  return { ...problem, quote: groups.errors[0]?.example, advice };
}

/** @param {Problem} problem */
function row({ kind, queue, tone, title, advice, quote, href, fix }) {
  const elsewhere = href && !isShown(href);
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
      elsewhere && h("a.button", { href, class: fix && "quiet" }, "Inspect"),
      fix && button(fix, "primary"),
    ),
  );
}
