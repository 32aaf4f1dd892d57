import assert from "node:assert/strict";
import { describe, it } from "node:test";
import {
  button,
  drawn,
  heading,
  isFocused,
  link,
  problem,
  region,
  sees,
  useFixture,
  visit,
} from "./support/fixture.js";

describe("the overview", () => {
  const fixture = useFixture(
    `[tenants.cut-off]\ndatabase = "postgres://duly@%2Fnowhere/duly"\n[tenants.small]\nmax-waiting = 2\n`,
  );

  it("says what is wrong, and fixes each thing in one click", async (t) => {
    const tenant = fixture.tenant();
    for (const name of ["mail", "report"]) await tenant.deploy(name);
    await tenant.deploy("charge", { config: { steps: '[{"fatal": "card declined"}]' } });
    await tenant.enqueue("charge", { payload: "1" }, { payload: "2" });
    await tenant.reaches("charge", { dead: 2 });
    await tenant.call("PUT", "handlers/charge/config/steps", { value: "[]", secret: false });
    await tenant.call("POST", "queues/mail/pause");
    await tenant.enqueue("mail", []);
    await tenant.enqueue("report", { payload: "[]", in: "1h" });
    await tenant.call("DELETE", "handlers/report");

    const page = await fixture.open(t, tenant);
    await heading(page, "3 things need attention").waitFor();
    await sees(problem(page, "charge has 2 dead letters"), "card declined");
    await button(problem(page, "charge has 2 dead letters"), "Retry all").click();
    await button(problem(page, "mail is paused"), "Resume").click();
    await button(problem(page, "report has no handler, and 1 job waiting"), "Redeploy").click();

    await heading(page, "All is well").waitFor();
    await tenant.reaches("charge", { dead: 0, done: 2 });
    await tenant.reaches("mail", { paused: false, done: 1 });
    await tenant.reaches("report", { version: 1 });
  });

  it("tells of a broken source, a late backlog and failing attempts", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("import", { sources: [{ kind: "table", table: "outbox" }] });
    await tenant.deploy("slow", { rate: "1/1h" });
    await tenant.deploy("flaky");
    const late = { payload: "[]", at: new Date(Date.now() - 7_200_000).toISOString() };
    await tenant.enqueue("slow", late, late, late);
    await tenant.enqueue("flaky", ...Array(6).fill([{ retry: ["timed out", 3_600_000] }]));

    const page = await fixture.open(t, tenant);
    await sees(problem(page, "The table source of import is broken"), "outbox");
    await problem(page, "slow is 2 h behind, with 2 jobs due").waitFor();
    await button(problem(page, "flaky failed 100% of its attempts"), "Pause").click();
    await tenant.reaches("flaky", { paused: true });
    await link(problem(page, "The table source"), "Inspect").click();
    await sees(page.getByRole("table", { name: "sources" }), "no such table");
  });

  it("counts a paused table's rows as its backlog", async (t) => {
    const tenant = fixture.tenant();
    await tenant.sql("CREATE TABLE outbox (id INTEGER PRIMARY KEY, message TEXT)");
    await tenant.deploy("mail");
    await tenant.call("POST", "queues/mail/pause");
    await tenant.deploy("mail", { sources: [{ kind: "table", table: "outbox" }] });
    await tenant.sql(`INSERT INTO outbox (message) VALUES ${Array(300).fill("('[]')")}`);

    const page = await fixture.open(t, tenant, "queues/mail");
    await sees(problem(page, "mail is paused"), "300 jobs could run now");
    await sees(page.getByRole("figure", { name: "Backlog" }).locator("strong"), /^300$/);
  });

  it("says why a queue is held", async (t) => {
    const tenant = fixture.tenant("small");
    await tenant.deploy("mail", { sources: [{ kind: "list", push: "right", key: "mails" }] });
    await tenant.enqueue("mail", ...Array(2).fill({ payload: "[]", in: "1h" }));
    const page = await fixture.open(t, tenant);
    await sees(problem(page, "mail is held"), "max-waiting");
  });

  it("tells of a database that is down", async (t) => {
    const tenant = fixture.tenant("cut-off");
    await tenant.deploy("charge");
    await tenant.enqueue("charge", [{ query: ["SELECT 1", []] }]);
    const page = await fixture.open(t, tenant);
    await sees(problem(page, "The database cannot be used"), "duly doctor");
  });

  it("tells of jobs in doubt, and of a list that drains too slowly", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("mail");
    const page = await fixture.tab(t);
    // A real minute of either would be a minute of waiting, so the real answers are amended.
    const amend = (url, change) =>
      page.route(url, async (route) => {
        const json = await tenant.call("GET", route.request().url().split("/").at(-1));
        change(json);
        await route.fulfill({ json });
      });
    await amend(/status$/, ({ queues }) => Object.assign(queues[0], { in_doubt: 2, due: 900 }));
    await amend(/history/, ({ queues }) => queues.mail.backlog.fill(900));

    await page.goto(`/#token=${(await tenant.token()).token}&tenant=${tenant.name}`);
    await problem(page, "mail has 2 jobs in doubt").waitFor();
    await problem(page, "mail is falling behind, with 900 jobs due").waitFor();
    await page.unrouteAll({ behavior: "wait" });
  });

  it("charts what has run, and reads a point out to the pointer and the keyboard", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("mail");
    await tenant.enqueue("mail", ...Array(40).fill([]), [{ fatal: "bounced" }]);
    await tenant.reaches("mail", { done: 40, dead: 1 });
    await tenant.call("POST", "queues/mail/pause");
    await tenant.enqueue("mail", []);
    const page = await fixture.open(t, tenant);
    const chart = (name) =>
      page.getByRole("slider", { name: new RegExp(`^${name}: .*peak (?!0(/s| ms)?$)`) });
    for (const name of ["Throughput", "Backlog", "Lateness", "Failures"])
      await chart(name).waitFor();
    const heights = (await chart("Throughput").locator(".line").getAttribute("d")).match(
      /,[\d.]+/g,
    );
    assert.equal(heights.length, 150);
    assert.ok(new Set(heights).size > 1, "the line is flat");

    const readOut = page
      .getByRole("figure", { name: "Throughput" })
      .getByText(/^at \d\d:\d\d:\d\d$/);
    await chart("Throughput").hover();
    await readOut.waitFor();
    await page.mouse.move(0, 0);
    await readOut.waitFor({ state: "detached" });
    await chart("Throughput").press("ArrowLeft");
    const first = await readOut.innerText();
    await chart("Throughput").press("PageDown");
    await drawn(page);
    assert.notEqual(await readOut.innerText(), first);

    await button(page, "24 hours").click();
    await page.locator("[role=slider][aria-valuemax='143']").first().waitFor();
  });

  it("leaves focus, typing, selection and open details alone when it refreshes", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("mail");
    const page = await fixture.open(t, tenant, "handlers/mail");
    const search = page.getByRole("searchbox");
    const done = (count) => sees(region(page, "Active"), new RegExp(`^Done${count}$`));

    await page.getByText("Manifest").click();
    await search.fill("half a ke");
    await tenant.enqueue("mail", []);
    await done(1);
    assert.ok(await isFocused(search));
    assert.equal(await search.inputValue(), "half a ke");

    await page.getByText('"instance"').selectText();
    await tenant.enqueue("mail", []);
    await done(2);
    assert.equal(await page.evaluate(() => String(getSelection())), '"instance"');
    assert.ok(await page.getByText('"instance"').isVisible());
  });

  it("shortens, filters and sorts a long list of queues", async (t) => {
    const tenant = fixture.tenant();
    for (let n = 10; n < 65; n++) await tenant.deploy(`queue-${n}`);
    await tenant.enqueue("queue-64", { payload: "[]", in: "1h" });
    await tenant.call("POST", "queues/queue-60/pause");
    const page = await fixture.open(t, tenant);
    await visit(page, tenant, "");
    const names = async () => {
      await drawn(page);
      return region(page, "Queues").getByRole("rowheader").getByRole("link").allInnerTexts();
    };

    assert.deepEqual((await names()).slice(0, 2), ["queue-60", "queue-10"]);
    assert.equal((await names()).length, 50);
    await button(page, "Show all 55 queues").click();
    assert.equal((await names()).length, 55);
    await button(page, "Waiting").click();
    assert.equal((await names())[0], "queue-64");
    await page.getByLabel("Filter queues").fill("-33");
    assert.deepEqual(await names(), ["queue-33"]);
  });
});
