import assert from "node:assert/strict";
import { describe, it } from "node:test";
import {
  answer,
  button,
  drawn,
  group,
  link,
  problem,
  region,
  sees,
  useFixture,
  visit,
} from "./support/fixture.js";
import { until } from "./support/runner.js";

describe("actions", () => {
  const fixture = useFixture();

  async function tenantWith(...queues) {
    const tenant = fixture.tenant();
    for (const name of queues) await tenant.deploy(name);
    return tenant;
  }

  for (const [what, purgeButton] of [
    ["queue", (page) => button(page, "Purge all")],
    ["group", (page) => button(group(page, "no address"), "Purge")],
  ]) {
    it(`spares those of a ${what} that died after it asked`, async (t) => {
      const tenant = await tenantWith("ship");
      const [first] = await tenant.bury("ship", ...Array(3).fill("no address"));
      const page = await fixture.open(t, tenant, "dead");
      await purgeButton(page).click();
      await tenant.call("POST", `jobs/${first}/purge`);
      const [late] = await tenant.bury("ship", "no address");
      await answer(page, "Purge 3 dead letters?", "Purge");
      await sees(page.getByRole("status"), "Purged 2 dead letters");
      assert.equal((await tenant.call("GET", `jobs/${late}`)).state, "dead");
    });
  }

  it("spares a job that was retried after it asked, even if it has died again", async (t) => {
    const tenant = await tenantWith("ship");
    const [id] = await tenant.bury("ship", "no address");
    const page = await fixture.open(t, tenant, `jobs/${id}`, { refusals: /409/ });
    const purgeAfterRetry = async (figures) => {
      await button(page, "Purge").click();
      await tenant.call("POST", `jobs/${id}/retry`);
      await tenant.reaches("ship", figures);
      const [response] = await Promise.all([
        page.waitForResponse(/purge/),
        answer(page, "Purge 1 job?", "Purge"),
      ]);
      assert.equal(response.status(), 409);
      await tenant.reaches("ship", figures);
    };

    await purgeAfterRetry({ dead: 1, failed: 2 });
    await tenant.call("POST", "queues/ship/pause");
    await purgeAfterRetry({ waiting: 1 });
  });

  it("gives a second click to no row that took the first one's place", async (t) => {
    const queues = ["bill", "mail", "ship"];
    const tenant = await tenantWith(...queues);
    for (const name of queues) {
      await tenant.bury(name, "no address", "no address", "no address");
      await tenant.call("POST", `queues/${name}/pause`);
    }
    const page = await fixture.open(t, tenant);
    await page.clock.install();
    let posts = 0;
    page.on("request", (request) => (posts += Number(request.method() === "POST")));
    /** Clicks the row's button, and the same spot again long after the row has gone. */
    const clickTwice = async (row, label) => {
      const before = posts;
      await button(row, label).click({ trial: true });
      const { x, y, width, height } = await button(row, label).boundingBox();
      await page.mouse.click(x + width / 2, y + height / 2);
      await row.waitFor({ state: "detached" });
      await page.clock.runFor(3000);
      await page.mouse.click(x + width / 2 + 1, y + height / 2);
      await drawn(page);
      assert.equal(posts, before + 1);
    };

    await visit(page, tenant, "queues/ship?state=dead");
    await page.evaluate(() => scrollTo(0, document.body.scrollHeight));
    const id = await region(page, "Jobs").getByRole("rowheader").nth(1).innerText();
    await clickTwice(page.getByRole("row", { name: id }), "Retry");
    await visit(page, tenant, "");
    await clickTwice(problem(page, "bill has 3 dead letters"), "Retry all");
    await visit(page, tenant, "dead");
    await clickTwice(region(page, "mail"), "Retry all");
    await tenant.reaches("ship", { dead: 2 });
  });

  it("disables a button for a moment when it changes under the pointer", async (t) => {
    const tenant = await tenantWith("ship");
    const page = await fixture.open(t, tenant, "handlers/ship");
    await page.clock.install();
    await page.clock.pauseAt(Date.now() + 5000);
    await button(page, "Pause").click({ force: true });
    await until("it offers to resume", async () => {
      await page.clock.runFor(16);
      return button(page, "Resume").isVisible();
    });
    assert.ok(await button(page, "Resume").isDisabled());
    await page.clock.resume();
    await button(page, "Resume").click();
    await tenant.reaches("ship", { paused: false });
  });

  describe("on blocked jobs", () => {
    /** Each has committed, cannot push to the string `log`, and still owes a follow-up. */
    async function blocked(count) {
      const tenant = await tenantWith("ship", "mail");
      await tenant.sql("CREATE TABLE parcels (id TEXT)");
      await tenant.enqueue("ship", [{ write: ["SET", "log", "text"] }]);
      await tenant.reaches("ship", { done: 1 });
      const steps = [
        { execute: ["INSERT INTO parcels VALUES ('$id')", []] },
        { write: ["RPUSH", "log", "$id"] },
        { enqueue: { queue: "mail", payload: "[]" } },
      ];
      const ids = await tenant.enqueue("ship", ...Array(count).fill(steps));
      await tenant.reaches("ship", { blocked: count });
      return [tenant, ids];
    }

    it("counts and lists them, and retries them all once the key is fixed", async (t) => {
      const [tenant, ids] = await blocked(2);
      const page = await fixture.open(t, tenant);
      await sees(problem(page, "ship has 2 blocked jobs"), "WRONGTYPE");
      await link(page.getByRole("row", { name: "ship" }), "2").click();
      for (const id of ids) await link(region(page, "Jobs"), id).waitFor();

      await tenant.enqueue("ship", [{ write: ["DEL", "log"] }]);
      await tenant.reaches("ship", { done: 2 });
      await button(problem(page, "2 blocked jobs"), "Retry all").click();
      await sees(page.getByRole("status"), "Retried 2 blocked jobs");
      await tenant.reaches("mail", { done: 2 });
    });

    it("retries one, skips its write, or purges it after saying what is lost", async (t) => {
      const [tenant, [skipped, purged]] = await blocked(2);
      const page = await fixture.open(t, tenant, `jobs/${skipped}`, { refusals: /404/ });
      await button(page, "Skip this write").click();
      await sees(page.getByRole("dialog"), "RPUSH");
      await answer(page, "Skip the refused write?", "Skip the write");
      await tenant.reaches("mail", { done: 1 });

      await visit(page, tenant, `jobs/${purged}`);
      await button(page, "Retry").click();
      await sees(page.getByRole("status"), "Retried the job");
      await tenant.reaches("ship", { blocked: 1 });
      await page.reload();
      await button(page, "Purge").click();
      await sees(page.getByRole("dialog"), /follow-up jobs.*are lost for good/);
      await answer(page, "Purge 1 blocked job?", "Purge");
      await tenant.reaches("ship", { blocked: 0, waiting: 0 });
      assert.equal((await tenant.queue("mail")).done, 1);
    });
  });
});
