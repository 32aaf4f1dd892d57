import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { PROBE, until } from "./support/runner.js";
import { answer, button, heading, link, region, sees, setStage } from "./support/stage.js";

const file = (name, text) => ({ name, mimeType: "text/plain", buffer: Buffer.from(text) });
const manifest = (attempts) =>
  file("handler.toml", `name = "other"\ncomponent = "x.wasm"\nattempts = ${attempts}\n`);

async function upload(page, opener, { component = PROBE, toml, name, canary }) {
  await button(page, opener).click();
  const dialog = page.getByRole("dialog");
  if (name) await dialog.getByLabel("Name").fill(name);
  await dialog.getByLabel("Component").setInputFiles(component);
  if (toml) await dialog.getByLabel("Manifest").setInputFiles(toml);
  if (canary) await dialog.getByLabel("Canary percentage").fill(String(canary));
  await button(dialog, "Deploy").click();
}

describe("handlers", () => {
  const stage = setStage();

  it("uploads, tries a canary, promotes, rolls back, pauses and resumes", async (t) => {
    const tenant = stage.tenant();
    const page = await stage.open(t, tenant, "handlers");
    await upload(page, "Upload a handler", { name: "greet" });
    await link(page, "greet").click();
    await sees(region(page, "Active"), "v1");

    await upload(page, "Upload a version", { toml: manifest(3), canary: 25 });
    await sees(region(page, "Canary"), "25% of attempts");
    await sees(region(page, "Active"), "75% of attempts");
    assert.deepEqual((await tenant.queue("greet")).canary, { version: 2, percent: 25 });
    await button(page, "Promote").click();
    await sees(region(page, "Active"), "v2");
    await tenant.reaches("greet", { version: 2, canary: null });

    await upload(page, "Upload a version", { toml: manifest(4), canary: 5 });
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

  it("says why an upload is refused, and keeps the form", async (t) => {
    const tenant = stage.tenant();
    await tenant.deploy("greet");
    const page = await stage.open(t, tenant, "handlers/greet", { refusals: /status of 4/ });
    await upload(page, "Upload a version", {
      component: file("greet.wasm", "not wasm"),
      canary: 10,
    });
    await sees(page.getByRole("dialog").getByRole("alert"), /component|WebAssembly/);
    assert.equal(await page.getByLabel("Canary percentage").inputValue(), "10");
    assert.equal((await tenant.queue("greet")).version, 1);
  });

  it("does not roll back a version that the button did not show", async (t) => {
    const tenant = stage.tenant();
    for (const attempts of [1, 2]) await tenant.deploy("greet", { attempts });
    const page = await stage.open(t, tenant, "handlers/greet", { refusals: /422/ });
    await button(page, "Roll back").click();
    await tenant.deploy("greet", { attempts: 3 });
    await answer(page, "Roll back greet?", "Roll back");
    await sees(page.getByRole("status"), "have changed meanwhile, so nothing was done");
    assert.equal((await tenant.queue("greet")).version, 3);
  });

  it("tells of a canary that fails, and then of its withdrawal", async (t) => {
    const tenant = stage.tenant();
    await tenant.deploy("greet", { config: { steps: "[]" } });
    await tenant.enqueue("greet", ...Array(30).fill({ payload: "Ada" }));
    await tenant.reaches("greet", { done: 30 });
    await tenant.deploy("greet", { config: { steps: '[{"panic": "broken"}]' } }, 50);
    let done = 30;
    const runUntilCanary = (what, holds) =>
      until(`the canary ${what}`, async () => {
        await tenant.enqueue("greet", { payload: "Ada" });
        await tenant.reaches("greet", { done: ++done });
        return holds((await tenant.call("GET", "handlers/greet/versions")).versions[0]);
      });

    await runUntilCanary("fails", ({ failed }) => failed > 0);
    const page = await stage.open(t, tenant);
    await sees(region(page, "Problems"), "The canary of greet is failing");
    assert.ok(await button(page, "Roll back canary").isVisible());

    await runUntilCanary("is withdrawn", ({ withdrawn }) => withdrawn);
    await sees(region(page, "Problems"), "The canary of greet, version 2, was withdrawn");
    await button(page, "Dismiss").click();
    await heading(page, "All is well").waitFor();
  });
});
