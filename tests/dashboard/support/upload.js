// Fills in the upload dialog.

import { button } from "./fixture.js";
import { PROBE } from "./runner.js";

export const file = (name, text) => ({ name, mimeType: "text/plain", buffer: Buffer.from(text) });
export const manifest = (name, rest = "") =>
  file("handler.toml", `name = "${name}"\ncomponent = "x.wasm"\n${rest}\n`);

export async function upload(page, opener, fields) {
  await button(page, opener).click();
  await submit(page, fields);
}

export async function submit(page, { component = PROBE, toml, name, canary } = {}) {
  const dialog = page.getByRole("dialog");
  if (name) await dialog.getByLabel("Name").fill(name);
  await dialog.getByLabel("Component").setInputFiles(component);
  if (toml) await dialog.getByLabel("Manifest").setInputFiles(toml);
  if (canary) await dialog.getByLabel("Canary percentage").fill(String(canary));
  await button(dialog, "Deploy").click();
}
