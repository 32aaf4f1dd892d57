import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { answer, button, region, sees, useFixture } from "./support/fixture.js";
import { file, manifest, submit, upload } from "./support/upload.js";

const failure = (page) => page.getByRole("dialog").getByRole("alert");
const isUpload = (request) => request.method() === "PUT";

describe("uploads", () => {
  const fixture = useFixture();

  /** Version 1 of `greet`, and a tab on one of its tenant's pages. */
  async function live(t, path, settings = { attempts: 2 }) {
    const tenant = fixture.tenant();
    await tenant.deploy("greet", settings);
    return [tenant, await fixture.open(t, tenant, path, { refusals: /status of 4/ })];
  }

  it("says why a component is refused, and keeps the form", async (t) => {
    const [tenant, page] = await live(t, "handlers/greet");
    await upload(page, "Upload a version", {
      component: file("greet.wasm", "not wasm"),
      canary: 10,
    });
    await sees(failure(page), /component|WebAssembly/);
    assert.equal(await page.getByLabel("Canary percentage").inputValue(), "10");
    assert.equal((await tenant.queue("greet")).version, 1);
  });

  it("places a manifest's mistake in that file", async (t) => {
    const [, page] = await live(t, "handlers/greet");
    await upload(page, "Upload a version", { toml: manifest("greet", "atempts = 3") });
    const message = await failure(page).innerText();
    assert.match(message, /^handler\.toml, line 3: unknown key "atempts"; did you mean `attempts`/);
    assert.doesNotMatch(message, /column/);
  });

  it("refuses another handler's manifest", async (t) => {
    const [tenant, page] = await live(t, "handlers/greet");
    await upload(page, "Upload a version", { toml: manifest("confirm-payment") });
    await sees(failure(page), "confirm-payment");
    assert.equal((await tenant.queue("greet")).version, 1);
  });

  it("keeps the sources after an undeploy", async (t) => {
    const sources = [{ kind: "list", push: "right", key: "names" }];
    const [tenant, page] = await live(t, "handlers/greet", { sources });
    await tenant.call("DELETE", "handlers/greet");
    await sees(page, "No version is active");
    await upload(page, "Upload a version");
    await region(page, "Active").waitFor();
    assert.deepEqual(
      (await tenant.queue("greet")).sources.map(({ name }) => name),
      ["names"],
    );
  });

  it("asks before a new handler replaces a live one", async (t) => {
    const [tenant, page] = await live(t, "handlers");
    await upload(page, "Upload a handler", { name: "greet", toml: manifest("greet") });
    await answer(page, "Replace greet?", "Keep version 1");
    assert.equal((await tenant.queue("greet")).version, 1);
    await button(page, "Deploy").click();
    await answer(page, "Replace greet?", "Replace");
    await tenant.reaches("greet", { version: 2 });
  });

  it("replaces no version that it has not shown", async (t) => {
    const [tenant, page] = await live(t, "handlers/greet");
    await button(page, "Upload a version").click();
    await tenant.deploy("greet", { attempts: 3 });
    await submit(page, { toml: manifest("greet") });
    await button(page, "Keep version 2").waitFor();
    await tenant.deploy("greet", { attempts: 4 });
    await answer(page, "Replace greet?", "Replace");
    await sees(failure(page), "have changed meanwhile");
    assert.equal((await tenant.queue("greet")).version, 3);
  });

  it("deploys nothing once it is cancelled", async (t) => {
    const [tenant, page] = await live(t, "handlers/greet");
    // On this line the upload cannot end before the click.
    const network = await page.context().newCDPSession(page);
    await network.send("Network.enable");
    await network.send("Network.emulateNetworkConditions", {
      offline: false,
      latency: 0,
      downloadThroughput: -1,
      uploadThroughput: 5000,
    });
    await Promise.all([
      page.waitForRequest(isUpload),
      upload(page, "Upload a version", { toml: manifest("greet") }),
    ]);
    await Promise.all([
      page.waitForEvent("requestfailed", isUpload),
      button(page, "Cancel").click(),
    ]);
    await sees(page.getByRole("status"), "The upload was cancelled, and deployed nothing");
    assert.equal((await tenant.queue("greet")).version, 1);
  });

  it("says so when the cancel came after the switch", async (t) => {
    const [tenant, page] = await live(t, "handlers/greet");
    // The request reaches the runner, and its answer is still on the way at the click.
    await page.route(/handlers\/greet(\?|$)/, (route) => route.fetch());
    await upload(page, "Upload a version", { toml: manifest("greet") });
    await tenant.reaches("greet", { version: 2 });
    await button(page, "Cancel").click();
    await sees(
      page.getByRole("status"),
      /before the upload was cancelled: version 2 of greet is active/,
    );
  });
});
