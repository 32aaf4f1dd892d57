import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { button, heading, isFocused, link, sees, useFixture, visit } from "./support/fixture.js";
import { until } from "./support/runner.js";

async function tabTo(page, target) {
  await target.waitFor();
  for (let presses = 0; !(await isFocused(target)); presses++) {
    assert.ok(presses < 40, `the Tab key does not reach ${target}`);
    await page.keyboard.press("Tab");
  }
}

describe("usability", () => {
  const fixture = useFixture();

  it("works by keyboard alone", async (t) => {
    const tenant = fixture.tenant("default");
    await tenant.deploy("ship");
    const [id] = await tenant.bury("ship", "no address");
    await tenant.call("POST", "queues/ship/pause");
    const page = await fixture.tab(t);
    const use = async (target) => {
      await tabTo(page, target);
      await page.keyboard.press("Enter");
    };

    await page.goto("/");
    await tabTo(page, page.getByLabel("Token"));
    await page.keyboard.type(`${fixture.runner.token}\n`);
    await use(link(page, "Inspect").first());
    await use(button(page, "Purge all"));
    await page.getByRole("dialog").waitFor();
    assert.ok(await isFocused(button(page, "Cancel")), "Enter twice must not purge");
    await page.keyboard.press("Escape");
    await page.getByRole("dialog").waitFor({ state: "detached" });
    assert.ok(await isFocused(button(page, "Purge all")));

    await use(button(page, "Retry"));
    await sees(page, "No dead letters");
    assert.ok(await isFocused(page.getByRole("main")), "the focus went with the button");
    await page.keyboard.type(`/${id}\n`);
    await heading(page, `Job ${id}`).waitFor();
    await tenant.reaches("ship", { dead: 0, waiting: 1 });
  });

  it("fits a phone, however long the names, errors and payloads are", async (t) => {
    const tenant = fixture.tenant();
    const [name, long] = ["q".repeat(64), "W".repeat(250)];
    await tenant.deploy(name, { sources: [{ kind: "list", push: "right", key: long }] });
    const [id] = await tenant.enqueue(name, {
      payload: JSON.stringify([{ log: long }, { fatal: long.repeat(8) }]),
      lane: long,
    });
    await tenant.enqueue(name, { payload: long, key: long, in: "1h" });
    await tenant.reaches(name, { dead: 1 });
    await tenant.deploy(name, { config: { long } }, 10);
    const { errors } = await tenant.call("GET", `queues/${name}/errors`);

    const page = await fixture.open(t, tenant, "", {
      token: fixture.runner.token,
      viewport: { width: 360, height: 740 },
    });
    const paths = [
      "",
      `dead?open=${name}/${errors[0].id}`,
      `queues/${name}`,
      `jobs/${id}`,
      `search?key=${long}`,
      "handlers",
      `handlers/${name}`,
      "sources",
      "runners",
      "tenants",
    ];
    for (const path of paths) {
      await visit(page, tenant, path);
      // A card clips what sticks out of it, so the page's own width does not tell all.
      const tooWide = await page
        .locator("html, .menu, .card, .table")
        .evaluateAll((boxes) =>
          boxes.filter((box) => box.scrollWidth > box.clientWidth).map((box) => box.className),
        );
      assert.deepEqual(tooWide, [], path);
    }
  });

  it("keeps the range from page to page, and the scroll position on Back", async (t) => {
    const tenant = fixture.tenant();
    for (let n = 10; n < 22; n++) await tenant.deploy(`queue-${n}`);
    const page = await fixture.open(t, tenant, "", { viewport: { width: 1280, height: 400 } });
    const showsAnHour = () => page.getByRole("button", { name: "1 hour", pressed: true }).waitFor();
    const scrolledTo = (y) =>
      until(`it is scrolled to ${y}`, async () => (await page.evaluate(() => scrollY)) === y);

    await button(page, "1 hour").click();
    await page.locator("[role=slider]:not([aria-valuemax='149'])").first().waitFor();
    await link(page, "queue-21").hover();
    const left = await page.evaluate(() => scrollY);
    assert.ok(left > 400, "the page is too short");
    await link(page, "queue-21").click();
    await heading(page, "queue-21").waitFor();
    await scrolledTo(0);
    await showsAnHour();

    await page.goBack();
    await link(page, "queue-10").waitFor();
    await scrolledTo(left);
    await showsAnHour();
    await page.goForward();
    await link(page.getByRole("main"), "Overview").click();
    await heading(page, "All is well").waitFor();
    await showsAnHour();
  });

  it("follows the system's theme until it is told otherwise", async (t) => {
    const page = await fixture.open(t, fixture.tenant(), "", { colorScheme: "dark" });
    const isDark = () =>
      page.evaluate(
        () => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)) < 128,
      );

    assert.equal(await isDark(), true);
    await button(page, "Switch between light and dark").click();
    assert.equal(await isDark(), false);
    await page.reload();
    assert.equal(await isDark(), false);
    await button(page, "Switch between light and dark").click();
    assert.equal(await isDark(), true);
    await page.emulateMedia({ colorScheme: "light" });
    assert.equal(await isDark(), false);
  });

  it("asks nothing while its tab is hidden, and never the same thing twice at once", async (t) => {
    const tenant = fixture.tenant();
    const page = await fixture.open(t, tenant, "sources");
    await page.clock.install();
    await page.reload();
    await sees(page, "No handler has a source");
    await page.evaluate(() => {
      window.asked = [];
      window.fetch = (url) => new Promise(() => asked.push(url));
      Object.defineProperty(document, "hidden", { value: true, configurable: true });
    });

    await page.clock.runFor(6000);
    assert.deepEqual(await page.evaluate(() => asked), []);
    await page.evaluate(() => delete document.hidden);
    await until("it asks again", () => page.evaluate(() => asked.length));
    await page.clock.runFor(6000);
    assert.deepEqual(await page.evaluate(() => asked), [`v1/tenants/${tenant.name}/status`]);
  });
});
