/** @import { Tenant } from "../api/tenant.js" */
/** @import { Attempt, Data, Job } from "../api/types.js" */
import { hasStatus } from "../api/http.js";
import { h } from "../lib/dom.js";
import { bytes, count, moment, plural, relative } from "../lib/format.js";
import { param } from "../lib/route.js";
import { jobActions } from "../parts/actions.js";
import { jobTable, STATES, stateBadge } from "../parts/jobs.js";
import { findByKey, keyTitle } from "../parts/search.js";
import {
  badge,
  card,
  empty,
  facts,
  heading,
  link,
  missing,
  shorten,
  time,
  when,
} from "../ui/blocks.js";
import { button } from "../ui/button.js";
import { icon } from "../ui/icon.js";
import { dataBlock, downloadButton, excerpt, toBytes, untrusted } from "../ui/text.js";

const FIRST_ATTEMPTS = 25;

/** @param {Tenant} tenant @param {string} id */
export function jobPage(tenant, id) {
  const live = tenant.job(id);
  // The search box passes what was typed as `key`, because text that looks like an id may be a key.
  const key = param("key");
  const keyed = (key && findByKey(tenant, key).value?.jobs) || [];
  if (hasStatus(live.error, 404)) {
    if (key && keyed.length > 0)
      return [heading(keyTitle(key)), h("div.card", jobTable(tenant, keyed))];
    return missing(
      "No such job",
      "No job has this id now",
      h("p", "It may have been purged. Of its finished jobs, each queue keeps the latest 1,000."),
      !key && link(tenant.href("search", { key: id }), "Search for it as a key"),
    );
  }
  return when(live, (job) => [
    heading(["Job ", h("span.id", job.id)], {
      above: link(tenant.href(`queues/${job.queue}`), job.queue),
      beside: stateBadge(job.state),
      tools: jobActions(tenant, job).map((action) =>
        button(action, action.question ? undefined : "primary"),
      ),
    }),
    job.state === "blocked" && blockedNotice(),
    keyed.length > 0 && card("Jobs with this id as their key", {}, jobTable(tenant, keyed)),
    h(
      "div.columns",
      h("div.stack", attempts(job), payload(job), result(job)),
      h("div.stack", details(tenant, job), metadata(job)),
    ),
  ]);
}

const blockedNotice = () =>
  h(
    "p.callout.bad",
    icon("alert"),
    h("strong", "Its SQL has committed, and some of its effects remain."),
    "A retry resumes at the refused write, and does not run the handler again.",
  );

/** @param {Tenant} tenant @param {Job} job */
function details(tenant, job) {
  /** @param {string} at */
  const instant = (at) => [relative(at), h("small", moment(at))];
  const version = job.version ?? job.history.at(-1)?.version;
  return card(
    "Details",
    {},
    facts([
      ["Version", version ? link(tenant.href(`handlers/${job.queue}`), `v${version}`) : null],
      ["Attempts", count(job.attempts)],
      ["Due", instant(job.due)],
      [STATES[job.state].since, job.since && instant(job.since)],
      [
        "Key",
        job.key && link(tenant.href("search", { key: job.key }), h("code", untrusted(job.key))),
      ],
      ["Lane", job.lane && h("code", untrusted(job.lane))],
      ["Priority", job.priority],
    ]),
  );
}

/** @param {Job} job */
function metadata(job) {
  const pairs = Object.entries(job.metadata);
  return (
    pairs.length > 0 &&
    card(
      "Metadata",
      {},
      facts(pairs.map(([name, value]) => [untrusted(name), h("code", untrusted(value))])),
    )
  );
}

/** @param {Job} job */
function payload({ id, payload }) {
  if (payload !== null) return dataCard("Payload", id, payload);
  return card("Payload", {}, h("p.note", "It was too large to keep once the job had finished."));
}

/** @param {Job} job */
function result({ id, result, result_size: size }) {
  return result && size !== null && dataCard("Result", id, result, size);
}

/**
 * @param {string} title
 * @param {string} id
 * @param {Data} data
 * @param {number} [fullSize]
 */
function dataCard(title, id, data, fullSize = 0) {
  const { length } = toBytes(data);
  const size =
    fullSize > length ? `the first ${bytes(length)} of ${bytes(fullSize)}` : bytes(length);
  const beside = h("span.muted", size, typeof data !== "string" && ", not UTF-8");
  return card(
    title,
    { beside, tools: downloadButton(data, `${id}.${title.toLowerCase()}`) },
    dataBlock(data),
  );
}

/**
 * The job's history, plus its latest attempt if that is missing. An attempt that has neither failed
 * nor logged leaves no report, so its entry is built from the job's own fields.
 * @param {Job} job
 * @returns {Attempt[]}
 */
function everyAttempt({ history, state, attempts, version, since }) {
  const unreported = state === "running" || (state === "done" && history.at(-1)?.error !== null);
  if (!unreported || version === null || since === null) return history;
  return [...history, { attempt: attempts, version, at: since, error: null, log: [] }];
}

/** @param {Job} job */
function attempts(job) {
  const all = everyAttempt(job);
  if (all.length === 0) return card("Attempts", {}, empty("clock", "No attempt is on record"));
  const [shown, more] = shorten("attempts", [...all.entries()].reverse(), FIRST_ATTEMPTS);
  const rows = shown.map(([index, attempt]) => {
    const isLatest = index === all.length - 1;
    return h(
      "li",
      { key: index },
      attemptRow(attempt, isLatest, isLatest && job.state === "running"),
    );
  });
  return card("Attempts", {}, h("ol", rows), more);
}

/** @param {Attempt} attempt @param {boolean} open @param {boolean} running */
function attemptRow({ attempt, version, at, error, log }, open, running) {
  const lines = log.map(({ level, message }) =>
    h(`li.${level}-line`, h("span.level", level), untrusted(message)),
  );
  return h(
    "details.attempt",
    { open },
    h(
      "summary",
      icon("chevron"),
      // Version 0 marks a note of the runner's own, such as that a write was skipped.
      version === 0 && error !== null
        ? h("strong", "Note")
        : [h("strong", `Attempt ${attempt}`), outcome(error, running)],
      excerpt(error ?? ""),
      h("span.muted", version > 0 && `v${version} · `, time(at)),
    ),
    error !== null && h("pre.block.error", { tabindex: 0 }, untrusted(error)),
    lines.length > 0
      ? h(
          "ol.block.log",
          { tabindex: 0, "aria-label": `Log of ${plural(lines.length, "line")}` },
          lines,
        )
      : h("p.muted", running ? "Its log appears when it ends." : "It logged nothing."),
  );
}

/** @param {string | null} error @param {boolean} running */
function outcome(error, running) {
  if (error === null) return running ? badge("info", "running") : badge("good", "succeeded");
  return error.startsWith("snoozed: ") ? badge("plain", "snoozed") : badge("bad", "failed");
}
