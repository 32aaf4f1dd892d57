import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { answer, button, heading, link, region, sees, useFixture } from "./support/fixture.js";
import { until } from "./support/runner.js";
import { manifest, upload } from "./support/upload.js";

describe("handlers", () => {
  const fixture = useFixture();

  it("uploads, tries a canary, promotes, rolls back, pauses and resumes", async (t) => {
    const tenant = fixture.tenant();
    const page = await fixture.open(t, tenant, "handlers");
    await upload(page, "Upload a handler", { name: "greet" });
    await link(page, "greet").click();
    await sees(region(page, "Active"), "v1");

    await upload(page, "Upload a version", { toml: manifest("greet", "attempts = 3"), canary: 25 });
    await sees(region(page, "Canary"), "25% of attempts");
    await sees(region(page, "Active"), "75% of attempts");
    assert.deepEqual((await tenant.queue("greet")).canary, { version: 2, percent: 25 });
    await button(page, "Promote").click();
    await sees(region(page, "Active"), "v2");
    await tenant.reaches("greet", { version: 2, canary: null });

    await upload(page, "Upload a version", { toml: manifest("greet", "attempts = 4"), canary: 5 });
    await button(page, "Roll back canary").click();
    await tenant.reaches("greet", { version: 2, canary: null });
    await button(page, "Roll back").click();
    await answer(page, "Roll back greet?", "Roll back");
    await sees(region(page, "Active"), "v1");
    await tenant.reaches("greet", { version: 1 });

    await button(page, "Pause").click();
    await tenant.reaches("greet", { paused: true });
    await button(page, "Resume").click();
    await tenant.reaches("greet", { paused: false });
  });

  it("does not roll back a version that the button did not show", async (t) => {
    const tenant = fixture.tenant();
    for (const attempts of [1, 2]) await tenant.deploy("greet", { attempts });
    const page = await fixture.open(t, tenant, "handlers/greet", { refusals: /422/ });
    await button(page, "Roll back").click();
    await tenant.deploy("greet", { attempts: 3 });
    await answer(page, "Roll back greet?", "Roll back");
    await sees(page.getByRole("status"), "have changed meanwhile, so nothing was done");
    assert.equal((await tenant.queue("greet")).version, 3);
  });

  it("keeps an undeployed handler on the list, though it has no jobs", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("greet");
    await tenant.call("DELETE", "handlers/greet");
    const page = await fixture.open(t, tenant, "handlers", { scope: "deploy" });
    await sees(page.getByRole("row", { name: "greet" }), "undeployed");
    await link(page, "greet").click();
    await button(page, "Redeploy").click();
    await sees(region(page, "Active"), "v1");
  });

  it("compares a canary with the active version over the same period", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("greet");
    await tenant.bury("greet", ...Array(20).fill("the database was down"));
    await tenant.deploy("greet", { attempts: 5 }, 50);
    await tenant.enqueue("greet", ...Array(40).fill([]));
    await tenant.reaches("greet", { done: 40 });

    const page = await fixture.open(t, tenant, "handlers/greet");
    for (const role of ["Active", "Canary"]) await sees(region(page, role), /^Failure rate0%$/);
    await sees(page.getByRole("row", { name: "v1" }), /^20$/);
  });

  it("tells of a canary that fails, and then of its withdrawal", async (t) => {
    const tenant = fixture.tenant();
    await tenant.deploy("greet", { config: { steps: "[]" } });
    // Old failures of the active version must not excuse the canary's.
    await tenant.bury("greet", ...Array(60).fill("the database was down"));
    await tenant.call("POST", "queues/greet/jobs/purge?state=dead");
    await tenant.enqueue("greet", ...Array(50).fill({ payload: "Ada" }));
    await tenant.reaches("greet", { done: 50 });
    await tenant.deploy("greet", { config: { steps: '[{"panic": "broken"}]' } }, 50);
    let done = 50;
    const runUntilCanary = (what, holds) =>
      until(`the canary ${what}`, async () => {
        await tenant.enqueue("greet", { payload: "Ada" });
        await tenant.reaches("greet", { done: ++done });
        return holds((await tenant.call("GET", "handlers/greet/versions")).versions[0]);
      });

    await runUntilCanary("fails", ({ failed }) => failed > 0);
    const page = await fixture.open(t, tenant);
    await sees(region(page, "Problems"), "The canary of greet is failing");
    assert.ok(await button(page, "Roll back canary").isVisible());

    await runUntilCanary("is withdrawn", ({ withdrawn }) => withdrawn);
    await sees(region(page, "Problems"), "The canary of greet, version 2, was withdrawn");
    await button(page, "Dismiss").click();
    await heading(page, "All is well").waitFor();
  });
});
