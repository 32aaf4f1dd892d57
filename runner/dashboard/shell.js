// The frame around every page, and the routing from a URL to its page.

/** @import { Live } from "./api/live.js" */
/** @import { Ability, Session } from "./api/session.js" */
/** @import { Child } from "./lib/dom.js" */
/** @import { Icon } from "./ui/icon.js" */
import { hasStatus, messageOf } from "./api/http.js";
import { can, signOut } from "./api/session.js";
import { Tenant } from "./api/tenant.js";
import { h } from "./lib/dom.js";
import { clock, compact } from "./lib/format.js";
import { currentRoute } from "./lib/route.js";
import { sum } from "./lib/series.js";
import { deadPage } from "./pages/dead.js";
import { runnersPage, tenantsPage } from "./pages/fleet.js";
import { handlerPage } from "./pages/handler.js";
import { handlersPage } from "./pages/handlers.js";
import { jobPage } from "./pages/job.js";
import { overviewPage } from "./pages/overview.js";
import { queuePage } from "./pages/queue.js";
import { searchBox, searchPage } from "./pages/search.js";
import { sourcesPage } from "./pages/sources.js";
import { badge, link, missing } from "./ui/blocks.js";
import { icon } from "./ui/icon.js";
import { sentence } from "./ui/text.js";
import { toggleTheme } from "./ui/theme.js";
import { toasts } from "./ui/toast.js";

/**
 * @typedef {object} Section
 * @property {string} path
 * @property {Ability[]} openTo
 * @property {[string, Icon]} [menu]
 * @property {(tenant: Tenant, name: string) => Child} page
 */

/** @type {Section[]} */
const SECTIONS = [
  { path: "", openTo: ["read"], menu: ["Overview", "pulse"], page: overviewPage },
  { path: "dead", openTo: ["read"], menu: ["Dead letters", "dead"], page: deadPage },
  {
    path: "handlers",
    openTo: ["read", "deploy"],
    menu: ["Handlers", "handler"],
    page: (tenant, name) => (name ? handlerPage(tenant, name) : handlersPage(tenant)),
  },
  { path: "sources", openTo: ["read"], menu: ["Sources", "source"], page: sourcesPage },
  { path: "runners", openTo: ["admin"], menu: ["Runners", "runner"], page: runnersPage },
  { path: "tenants", openTo: ["admin"], menu: ["Tenants", "tenants"], page: tenantsPage },
  {
    path: "queues",
    openTo: ["read"],
    page: (tenant, name) => (name ? queuePage(tenant, name) : overviewPage(tenant)),
  },
  {
    path: "jobs",
    openTo: ["read"],
    page: (tenant, id) => (id ? jobPage(tenant, id) : searchPage(tenant)),
  },
  { path: "search", openTo: ["read"], page: searchPage },
];

export const focusPage = () => document.querySelector("main")?.focus({ preventScroll: true });

/** @param {Session} session */
export function shell(session) {
  const route = currentRoute();
  const tenant = new Tenant((session.admin && route?.tenant) || session.tenant);
  const sections = SECTIONS.filter(({ openTo }) => openTo.some(can));
  const isOurs = route && (!route.tenant || route.tenant === tenant.name);
  const section = isOurs
    ? sections.find(({ path }) => !route.section || path === route.section)
    : undefined;
  const heartbeat = can("read") ? tenant.status() : tenant.handlers();
  const page =
    section?.page(tenant, route?.name ?? "") ??
    missing(
      "No such page",
      "This token opens nothing at this address",
      link(tenant.href(), "Go to the start"),
    );

  return h(
    "div.shell",
    h("button.button.skip", { type: "button", onclick: focusPage }, "Skip to the page"),
    h(
      "header.bar",
      h(
        "a.brand",
        { href: tenant.href() },
        h("img", { src: "assets/icon.svg", alt: "", width: 26, height: 26 }),
        "duly",
      ),
      h(
        session.admin ? "a.tenant" : "span.tenant",
        { href: session.admin && tenant.href("tenants"), title: "Tenant" },
        tenant.name,
      ),
      session.scope && badge("plain", `${session.scope} only`),
      can("read") && searchBox(tenant),
      h(
        "div.tools",
        heartbeat.error
          ? h("span.pulse", h("span.dot.bad"), "Not live")
          : h("span.pulse", h("span.dot.good"), "Live"),
        iconButton("theme", "Switch between light and dark", toggleTheme),
        iconButton("exit", "Sign out", signOut),
      ),
    ),
    menu(tenant, sections, section),
    h(
      "main",
      { tabindex: -1, class: Boolean(heartbeat.error) && "offline" },
      outage(heartbeat),
      h("div.stack", { key: route?.path }, page),
    ),
    toasts(),
  );
}

/** @param {Tenant} tenant @param {Section[]} sections @param {Section | undefined} current */
function menu(tenant, sections, current) {
  const dead = can("read") ? sum(tenant.status().value?.queues.map(({ dead }) => dead) ?? []) : 0;
  const items = sections.map(
    ({ path, menu }) =>
      menu &&
      h(
        "a",
        { href: tenant.href(path), "aria-current": path === current?.path && "page" },
        icon(menu[1]),
        h("span", menu[0]),
        path === "dead" && dead > 0 && badge("bad", compact(dead)),
      ),
  );
  return h("nav.menu", { "aria-label": "Sections" }, items);
}

/** @param {Live<unknown>} heartbeat */
function outage({ error, receivedAt }) {
  if (!error || hasStatus(error, 404)) return null;
  const age = receivedAt && `What you see is from ${clock(receivedAt, "medium")}. `;
  return h(
    "p.callout.bad",
    { role: "alert" },
    icon("alert"),
    h("strong", sentence(messageOf(error))),
    age,
    "Trying again…",
  );
}

/** @param {Icon} symbol @param {string} label @param {() => void} onclick */
const iconButton = (symbol, label, onclick) =>
  h(
    "button.button.quiet",
    { type: "button", title: label, "aria-label": label, onclick },
    icon(symbol),
  );
