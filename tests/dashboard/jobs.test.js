import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { describe, it } from "node:test";
import {
  answer,
  button,
  group,
  heading,
  link,
  region,
  search,
  sees,
  useFixture,
  visit,
} from "./support/fixture.js";
import { until } from "./support/runner.js";

describe("jobs", () => {
  const fixture = useFixture();

  /** Groups of five, two and one dead letters. The queue is paused, so retried ones wait. */
  async function graveyard() {
    const tenant = fixture.tenant();
    await tenant.deploy("ship");
    const late = [1, 2, 3, 4, 5].map((n) => `order HD${n} is not there yet`);
    await tenant.bury(
      "ship",
      ...late,
      "parcel 7 is too heavy",
      "parcel 8 is too heavy",
      "no address",
    );
    await tenant.call("POST", "queues/ship/pause");
    return tenant;
  }

  it("groups dead letters by error, and retries one, a group and all", async (t) => {
    const tenant = await graveyard();
    const page = await fixture.open(t, tenant, "dead");
    const groups = await page
      .getByRole("button", { expanded: false })
      .filter({ has: page.locator("code") })
      .allTextContents();
    assert.deepEqual(groups, [
      "5order # is not there yet",
      "2parcel # is too heavy",
      "1no address",
    ]);

    await page.getByText("order # is not there yet").click();
    await button(page.getByRole("row", { name: "HD3" }), "Retry").click();
    await tenant.reaches("ship", { dead: 7, waiting: 1 });
    await page.getByRole("row", { name: "HD3" }).waitFor({ state: "detached" });
    await button(group(page, "too heavy"), "Retry").click();
    await sees(page.getByRole("status"), "Retried 2 dead letters.");
    await button(page, "Retry all").click();
    await sees(page, "No dead letters");
    await tenant.reaches("ship", { dead: 0, waiting: 8 });
  });

  it("purges one, a group and all, each after saying how many", async (t) => {
    const tenant = await graveyard();
    const page = await fixture.open(t, tenant, "dead");
    await button(page, "Purge all").click();
    await answer(page, "Purge 8 dead letters?", "Cancel");

    await page.getByText("order # is not there yet").click();
    await button(page.getByRole("row", { name: "HD3" }), "Purge").click();
    await answer(page, "Purge 1 job?", "Purge");
    await sees(region(page, "ship"), "7 dead letters");
    await button(group(page, "too heavy"), "Purge").click();
    await answer(page, "Purge 2 dead letters?", "Purge");
    await sees(region(page, "ship"), "5 dead letters");
    await button(page, "Purge all").click();
    await answer(page, "Purge 5 dead letters?", "Purge");
    await sees(page, "No dead letters");
    await tenant.reaches("ship", { dead: 0, waiting: 0 });
  });

  it("shows every attempt with its version, error and log, and the result", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("ship");
    const steps = [
      { on: [1, { log: "asking the carrier" }] },
      { on: [1, { retry: ["carrier is busy", 1] }] },
      { fill: 3 },
    ];
    const [id] = await tenant.enqueue("ship", steps);
    await tenant.reaches("ship", { done: 1 });

    const page = await fixture.open(t, tenant, `jobs/${id}`);
    const attempts = region(page, "Attempts").getByRole("group");
    assert.equal(await attempts.count(), 2);
    assert.match(await attempts.first().innerText(), /Attempt 2\s+succeeded\s+v1/);
    await page.getByText("Attempt 1").click();
    assert.match(
      await attempts.last().innerText(),
      /failed\s+v1.*carrier is busy\s+info\s+asking the carrier/s,
    );
    assert.deepEqual(JSON.parse(await region(page, "Payload").locator("pre").innerText()), steps);
    await sees(region(page, "Result"), '"xxx"');

    const [snoozed] = await tenant.enqueue("ship", [{ snooze: ["closed", 3_600_000] }]);
    await visit(page, tenant, `jobs/${snoozed}`);
    await sees(region(page, "Attempts"), /^snoozed$/);
  });

  it("shows a payload as it is: big numbers, bytes, and more than fits", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("ship");
    const huge = "0123456789".repeat(100_000);
    const payloads = [
      '{"id":9007199254740993123,"2":1.10,"1":[],"id":"a\\",{"}',
      { base64: "AP+A" },
      huge,
    ];
    const ids = await tenant.enqueue("ship", ...payloads.map((payload) => ({ payload, in: "1h" })));
    const page = await fixture.open(t, tenant);
    const shown = async (id) => {
      await visit(page, tenant, `jobs/${id}`);
      return region(page, "Payload").locator("pre").innerText();
    };

    assert.equal(
      await shown(ids[0]),
      '{\n  "id": 9007199254740993123,\n  "2": 1.10,\n  "1": [],\n  "id": "a\\",{"\n}',
    );
    assert.equal(await shown(ids[1]), "00 ff 80");
    assert.equal(await shown(ids[2]), `${huge.slice(0, 20_000)}…`);
    const [download] = await Promise.all([
      page.waitForEvent("download"),
      button(page, "Download").click(),
    ]);
    assert.ok((await readFile(await download.path(), "utf8")) === huge, "the download differs");
  });

  it("finds a job by its id and by its key, and cancels it", async (t) => {
    const tenant = fixture.tenant();
    const key = "order #7?a=b&c+d/é";
    await tenant.deploy("ship");
    await tenant.deploy("bill");
    const [id] = await tenant.enqueue("ship", { payload: "first", key, in: "1h" });
    await tenant.enqueue("bill", { payload: "second", key, in: "1h" });
    const page = await fixture.open(t, tenant, "", { refusals: /404/ });

    await search(page, key);
    await link(page.getByRole("row", { name: "first" }), "ship").waitFor();
    await link(page.getByRole("row", { name: "second" }), "bill").waitFor();
    await search(page, "order");
    await sees(page, "No job has this key");
    await search(page, "0".repeat(36));
    await heading(page, "No such job").waitFor();
    await search(page, ` ${id.toUpperCase()} `);
    await heading(page, `Job ${id}`).waitFor();

    await button(page, "Cancel job").click();
    const dialog = page.getByRole("dialog");
    for (const name of [id, key, "first"]) await sees(dialog, name);
    assert.deepEqual(await dialog.getByRole("button").allInnerTexts(), [
      "Keep the job",
      "Cancel the job",
    ]);
    await answer(page, "Cancel 1 job?", "Cancel the job");
    await tenant.reaches("ship", { waiting: 0 });
  });

  it("finds a retried job, a key with spaces around it, and a key like an id", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("ship");
    const [dead] = await tenant.enqueue("ship", { payload: '[{"fatal": "lost"}]', key: "order-7" });
    await tenant.reaches("ship", { dead: 1 });
    await tenant.call("POST", "queues/ship/pause");
    const keys = ["order-7", " padded ", "A".repeat(36), dead];
    const ids = await tenant.enqueue("ship", ...keys.map((key) => ({ payload: "[]", key })));
    await tenant.call("POST", `jobs/${dead}/retry`);

    const page = await fixture.open(t, tenant, "", { refusals: /404/ });
    for (const [index, key] of keys.entries()) {
      await search(page, key);
      await link(page, ids[index]).waitFor();
    }
    await search(page, " order-7 ");
    await link(page, dead).waitFor();
  });

  it("reaches every error group, however many there are", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("ship");
    // Errors that differ only in their digits would be one group.
    const word = (n) => String(n).replace(/\d/g, (digit) => "ghijklmnop"[digit]);
    const errors = Array.from({ length: 1005 }, (_, n) => `no ${word(n)}`);
    await tenant.bury("ship", ...errors.slice(0, 130));
    const page = await fixture.open(t, tenant);
    const listed = async (count) => {
      const patterns = page.locator(".disclose code");
      await until(`${count} are listed`, async () => (await patterns.count()) === count);
      return patterns.allTextContents();
    };

    await sees(region(page, "Problems"), "and 129 other errors");
    await visit(page, tenant, "dead");
    await button(page, "Show all 130 errors").click();
    await listed(130);
    await tenant.bury("ship", ...errors.slice(130));
    await page.reload();
    const first = await listed(1000);
    await page.getByText("Show errors 1,001 to 1,005 of 1,005").click();
    assert.deepEqual([...first, ...(await listed(5))].sort(), errors.sort());
  });

  it("keeps a stranger's markup, escapes and bidi controls as text", async (t) => {
    const markup = '<img src=x onerror="document.title=1"><script>document.title=1</script>';
    const hostile = `${markup} \u001b[31mred \u202egnp.exe`;
    const disarmed = `${markup} U+001B[31mred U+202Egnp.exe`;
    const tenant = fixture.tenant();
    await tenant.deploy("ship", {
      sources: [{ kind: "list", push: "right", key: markup }],
      config: { markup },
    });
    const [id] = await tenant.enqueue("ship", {
      payload: JSON.stringify([{ log: hostile }, { fatal: hostile }]),
      lane: hostile,
    });
    await tenant.enqueue("ship", { payload: hostile, key: hostile, in: "1h" });
    await tenant.reaches("ship", { dead: 1 });

    const page = await fixture.open(t, tenant);
    const { headers } = await fetch(fixture.runner.url);
    assert.match(
      headers.get("content-security-policy"),
      /default-src 'none'.*trusted-types 'none'/,
    );
    const results = `search?key=${encodeURIComponent(hostile)}`;
    for (const path of [
      "",
      "dead",
      `jobs/${id}`,
      "queues/ship",
      "queues/ship?state=dead",
      results,
      "sources",
    ]) {
      await visit(page, tenant, path);
      await sees(page.getByRole("main"), path === "sources" ? markup : disarmed);
      assert.equal(await page.locator("main :is(img, script)").count(), 0, path);
      const text = await page.textContent("main");
      assert.ok(!text.includes("\u001b") && !text.includes("\u202e"), path);
    }
  });
});
