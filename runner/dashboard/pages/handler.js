/** @import { Tenant } from "../api/tenant.js" */
/** @import { Version } from "../api/types.js" */
/** @import { Child } from "../lib/dom.js" */
import { hasStatus } from "../api/http.js";
import { can } from "../api/session.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, NOTHING, percent } from "../lib/format.js";
import { togglePause } from "../parts/actions.js";
import { upload } from "../parts/upload.js";
import {
  attempts,
  endCanary,
  failureRate,
  promote,
  redeploy,
  rollBack,
  serving,
} from "../parts/versions.js";
import {
  badge,
  card,
  empty,
  facts,
  figure,
  heading,
  link,
  missing,
  time,
  when,
} from "../ui/blocks.js";
import { button } from "../ui/button.js";
import { icon } from "../ui/icon.js";
import { table } from "../ui/table.js";
import { dataBlock, untrusted } from "../ui/text.js";

/** @param {Tenant} tenant @param {string} name */
export function handlerPage(tenant, name) {
  const queue = can("read")
    ? tenant.status().value?.queues.find((queue) => queue.name === name)
    : undefined;
  const live = tenant.versions(name);
  if (hasStatus(live.error, 404))
    return missing("No such handler", `Nothing was ever deployed as ${name}`);
  return when(live, ({ versions }) => [
    heading(name, {
      above: link(tenant.href("handlers"), "Handlers"),
      beside: queue?.paused && badge("warn", "paused"),
      tools: [
        queue && h("a.button", { href: tenant.href(`queues/${name}`) }, icon("pulse"), "Queue"),
        queue && button(togglePause(tenant, queue)),
        button(upload(tenant, name, serving(versions)), "primary"),
      ],
    }),
    inService(tenant, name, versions),
    versions.length > 0 && card("Versions", {}, versionTable(versions)),
  ]);
}

/** @param {Tenant} tenant @param {string} name @param {Version[]} versions */
function inService(tenant, name, versions) {
  const { active, canary } = serving(versions);
  if (!active) {
    const fix = versions.length > 0 && button(redeploy(tenant, name), "primary");
    return h(
      "div.card",
      empty("handler", "No version is active", h("p", "Its jobs wait until one is."), fix),
    );
  }
  const share = canary?.canary ?? 0;
  const previous = versions.find(({ previous }) => previous);
  return h(
    "div.pair",
    versionCard(
      "Active",
      active,
      100 - share,
      !canary && previous && button(rollBack(tenant, active, previous)),
    ),
    canary &&
      versionCard("Canary", canary, share, [
        button(endCanary(tenant, active, canary)),
        button(promote(tenant, active, canary), "primary"),
      ]),
  );
}

/**
 * @param {"Active" | "Canary"} role
 * @param {Version} version
 * @param {number} share
 * @param {Child} tools
 */
function versionCard(role, version, share, tools) {
  const tone = role === "Active" ? "good" : "info";
  // Beside a canary, the active version counts only the same period.
  const figures = version.trial ?? version;
  const period = version.trial && h("span.muted", "Figures since the canary began");
  const manifest = JSON.stringify(version.manifest, (_, value) => value ?? undefined);
  return card(
    role,
    { beside: [badge(tone, `v${version.version}`), period], tools },
    h(`label.share.${tone}`, h("progress", { max: 100, value: share }), `${share}% of attempts`),
    h(
      "div.figures",
      facts([
        ["Done", count(figures.done)],
        ["Failed", count(figures.failed)],
        ["Failure rate", attempts(figures) > 0 ? percent(failureRate(figures)) : NOTHING],
        ["Run time", duration(figures.mean_ms)],
      ]),
    ),
    h("details.manifest", h("summary", icon("chevron"), "Manifest"), dataBlock(manifest)),
  );
}

/** @param {Version[]} versions */
const versionTable = (versions) =>
  table("versions", versions, ({ version }) => version, [
    { title: "Version", cell: ({ version }) => `v${version}` },
    { title: "State", kind: "wide", cell: standing },
    { title: "Uploaded", cell: ({ deployed_at }) => time(deployed_at) },
    { title: "Digest", cell: ({ digest }) => h("span.id", { title: digest }, digest.slice(0, 10)) },
    { title: "Size", kind: "number", cell: ({ size }) => bytes(size) },
    { title: "Done", kind: "number", cell: ({ done }) => figure(done) },
    { title: "Failed", kind: "number", cell: ({ failed }) => figure(failed) },
    { title: "Run time", kind: "number", cell: ({ mean_ms }) => duration(mean_ms) },
  ]);

/** @param {Version} version */
function standing({ active, canary, withdrawn }) {
  if (active) return badge("good", "active");
  if (canary !== null) return badge("info", `canary ${canary}%`);
  if (withdrawn !== null) return [badge("bad", "withdrawn"), h("p.muted", untrusted(withdrawn))];
  return badge("plain", "inactive");
}
