// One runner and one Chromium for a file of tests, and a tenant and a tab for each test.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, before } from "node:test";
import { chromium } from "playwright-core";
import { Runner, Tenant, WAIT_LIMIT_MS } from "./runner.js";

const TENANTS = 12;
const FLAGS = [
  "--disable-gpu",
  "--disable-quic",
  "--no-first-run",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

/** Call it inside a `describe`. `config` is added to duly.toml. */
export function useFixture(config = "") {
  const names = Array.from({ length: TENANTS }, (_, index) => `shop-${index + 1}`);
  const tables = ["default", ...names].map((name) => `[tenants.${name}]\n`).join("");
  let browser;

  const fixture = {
    runner: null,

    /** One that no test has used, unless it is named. */
    tenant: (name = names.shift()) => new Tenant(fixture.runner, name),

    /**
     * A tab that fails the test on any exception, console error or violation of the policy. The
     * browser also logs each refused request, and `refusals` says which of those are expected.
     */
    async tab(t, { refusals, ...options } = {}) {
      const context = await browser.newContext({ baseURL: fixture.runner.url, ...options });
      context.setDefaultTimeout(WAIT_LIMIT_MS);
      const page = await context.newPage();
      const faults = [];
      page.on("pageerror", (error) => faults.push(error.stack));
      page.on("console", (message) => {
        const expected =
          message.text().startsWith("Failed to load") && refusals?.test(message.text());
        if (message.type() === "error" && !expected) faults.push(message.text());
      });
      await page.addInitScript(() => {
        addEventListener("securitypolicyviolation", (event) =>
          console.error(event.violatedDirective),
        );
      });
      t.after(async () => {
        await context.close();
        assert.deepEqual(faults, []);
      });
      return page;
    },

    /** A tab that is signed in with a new token of the tenant's, or with `token`. */
    async open(t, tenant, path = "", { scope, token, ...options } = {}) {
      const page = await fixture.tab(t, options);
      token ??= (await tenant.token(scope)).token;
      await page.goto(`/#token=${token}&tenant=${tenant.name}`);
      await page.getByRole("navigation").waitFor();
      if (path) await visit(page, tenant, path);
      return page;
    },
  };

  before(async () => {
    const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
    browser = await chromium.launch({ executablePath, args: FLAGS });
    fixture.runner = await Runner.start(tables + config);
  });
  after(() => Promise.all([browser?.close(), fixture.runner?.remove()]));
  return fixture;
}

/** Goes to one of a tenant's pages, and waits until all of it has loaded. */
export async function visit(page, tenant, path) {
  await page.goto(`/#/${tenant.name}/${path}`);
  await drawn(page);
  await page.getByRole("progressbar", { name: "Loading" }).first().waitFor({ state: "detached" });
}

/** Waits for the frame that shows what has happened so far. */
export const drawn = (page) =>
  page.evaluate(
    () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done))),
  );

export const button = (within, name) => within.getByRole("button", { name, exact: true });
export const link = (within, name) => within.getByRole("link", { name, exact: true });
export const region = (within, name) => within.getByRole("region", { name, exact: true });
export const heading = (page, name) => page.getByRole("heading", { name, exact: true });
export const problem = (page, text) =>
  region(page, "Problems").getByRole("listitem").filter({ hasText: text });
export const group = (page, text) => page.getByRole("listitem").filter({ hasText: text });
export const sees = (within, text) =>
  within.getByText(text).filter({ visible: true }).first().waitFor();
export const isFocused = (locator) => locator.evaluate((node) => node === document.activeElement);

export async function search(page, text) {
  await page.getByRole("searchbox").fill(text);
  await page.keyboard.press("Enter");
}

/** Checks the dialog's question, and answers it. */
export async function answer(page, question, reply) {
  const dialog = page.getByRole("dialog", { name: question, exact: true });
  await button(dialog, reply).click();
  await dialog.waitFor({ state: "detached" });
}
