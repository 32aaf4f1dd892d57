import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { button, heading, link, region, sees, useFixture, visit } from "./support/fixture.js";

const ACTIONS = /Retry|Purge|Pause|Resume|Upload a|Promote|Roll back|Redeploy|Cancel job/;

describe("access", () => {
  const fixture = useFixture();

  it("refuses a wrong token, signs the admin in, and signs out", async (t) => {
    const page = await fixture.tab(t, { refusals: /401/ });
    await page.goto("/");
    await page.getByLabel("Token").fill("wrong");
    await button(page, "Sign in").click();
    await sees(page.getByRole("alert"), "This is not the admin token");
    await page.getByLabel("Tenant").fill("default");
    await button(page, "Sign in").click();
    await sees(page.getByRole("alert"), "The token is missing, wrong, expired");

    await page.getByLabel("Tenant").clear();
    await page.getByLabel("Token").fill(fixture.runner.token);
    await button(page, "Sign in").click();
    await sees(page, "No handler is deployed yet");
    await page.reload();
    await link(page, "Runners").click();
    await sees(page.getByRole("table", { name: "runners" }), "0 of 256 slots");

    await button(page, "Sign out").click();
    await heading(page, "Sign in to duly").waitFor();
    assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  });

  it("takes a token from a link, and keeps it only in sessionStorage", async (t) => {
    const { token } = fixture.runner;
    const page = await fixture.tab(t);
    await page.goto(`/#token=${token}`);
    await heading(page, "Welcome to duly").waitFor();

    const traces = await page.evaluate(() => [
      location.href,
      document.cookie,
      JSON.stringify(localStorage),
      document.documentElement.outerHTML,
      ...navigation.entries().map(({ url }) => url),
    ]);
    assert.deepEqual(
      traces.filter((trace) => trace.includes(token)),
      [],
    );
    assert.ok((await page.evaluate(() => JSON.stringify(sessionStorage))).includes(token));
  });

  it("shows a tenant its own and nothing else, until its token is revoked", async (t) => {
    const [ours, theirs] = [fixture.tenant(), fixture.tenant()];
    await ours.deploy("our-queue");
    await theirs.deploy("their-queue");
    const [theirJob] = await theirs.bury("their-queue", "their secret");
    const { token, id } = await ours.token();

    const page = await fixture.tab(t, { refusals: /401|404/ });
    await page.goto("/");
    await page.getByLabel("Token").fill(token);
    await button(page, "Sign in").click();
    await page.getByLabel("Tenant").fill(ours.name);
    await button(page, "Sign in").click();
    await link(page, "our-queue").waitFor();
    const menu = await page.getByRole("navigation").getByRole("link").allInnerTexts();
    assert.deepEqual(menu, ["Overview", "Dead letters", "Handlers", "Sources"]);
    assert.doesNotMatch(await page.innerText("body"), new RegExp(`their|${theirs.name}`));

    await visit(page, theirs, "dead");
    await heading(page, "No such page").waitFor();
    await visit(page, ours, `jobs/${theirJob}`);
    await heading(page, "No such job").waitFor();

    await ours.call("DELETE", `tokens/${id}`);
    await sees(page.getByRole("alert"), "The token has expired or was revoked");
  });

  it("tells the admin which tenants need attention", async (t) => {
    const [calm, troubled] = [fixture.tenant(), fixture.tenant()];
    await troubled.deploy("refund");
    await troubled.bury("refund", "declined");

    const page = await fixture.open(t, calm, "tenants", { token: fixture.runner.token });
    const row = (tenant) => page.getByRole("row").filter({ has: link(page, tenant.name) });
    await sees(row(troubled), "refund has 1 dead letter");
    await sees(row(calm), "All is well");

    await link(page, "Overview").click();
    await link(page.getByText("Other tenants need attention"), troubled.name).click();
    await sees(region(page, "Problems"), "refund has 1 dead letter");
  });

  it("does not call a tenant well that fails every attempt", async (t) => {
    const [broken, quiet] = [fixture.tenant(), fixture.tenant()];
    const failing = [{ retry: ["timed out", 3_600_000] }];
    for (const tenant of [broken, quiet]) await tenant.deploy("mail");
    await broken.enqueue("mail", [], ...Array(9).fill(failing));
    await quiet.enqueue("mail", failing);

    const page = await fixture.open(t, broken, "tenants", { token: fixture.runner.token });
    const row = (tenant) => page.getByRole("row").filter({ has: link(page, tenant.name) });
    await sees(row(broken), "mail failed 90% of its attempts");
    await sees(row(quiet), "mail failed 100% of its attempts");
  });

  it("offers a scoped token only what it may do", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("mail");
    await tenant.deploy("mail", { attempts: 2 });
    const [job] = await tenant.bury("mail", "no such mailbox");
    const offers = (page) => page.getByRole("button", { name: ACTIONS }).allInnerTexts();

    const reader = await fixture.open(t, tenant, "", { scope: "read" });
    for (const path of [
      "",
      "dead",
      "queues/mail?state=dead",
      `jobs/${job}`,
      "handlers",
      "handlers/mail",
    ]) {
      await visit(reader, tenant, path);
      await sees(reader.getByRole("main"), "mail");
      assert.deepEqual(await offers(reader), [], path);
    }

    const deployer = await fixture.open(t, tenant, "", { scope: "deploy" });
    await link(deployer, "mail").click();
    await region(deployer, "Active").waitFor();
    assert.deepEqual(await offers(deployer), ["Upload a version", "Roll back"]);

    const producer = await fixture.tab(t);
    await producer.goto(`/#token=${(await tenant.token("enqueue")).token}&tenant=${tenant.name}`);
    await sees(producer.getByRole("alert"), "This token can only enqueue jobs");
  });

  it("says when the runner is gone, keeps what it knew, and recovers", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("mail");
    const page = await fixture.open(t, tenant, "", { refusals: /net::ERR_|503/ });
    await heading(page, "All is well").waitFor();

    await fixture.runner.stop();
    await sees(page.getByRole("alert"), "The runner does not answer");
    await heading(page, "The last known state").waitFor();
    assert.ok(await link(page, "mail").isVisible());

    await fixture.runner.serve();
    await heading(page, "All is well").waitFor();
    assert.equal(await page.getByRole("alert").count(), 0);
  });
});
