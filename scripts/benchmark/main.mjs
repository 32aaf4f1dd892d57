import { stopAll } from "./servers.mjs";

try {
  for (const part of process.argv.slice(2)) {
    const { run } = await import(`./${part}.mjs`);
    await run();
  }
} finally {
  await stopAll();
}
