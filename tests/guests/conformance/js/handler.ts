// Makes the value that its payload describes, and sends it by one route, as ../src/lib.rs does.

import { config, fatal, type Job, jobs, json, log, mail, redis, sql } from "duly";

/** `to` is a URL, or the statements that write the value and read it back. */
type Order = { kind: string; text: string; via: string; to: string[] };

export function handle(job: Job) {
  if (job.queue === "echo") return echo(job);
  const order = job.json<Order>();
  return send(job, order, make(job, order) as never);
}

function echo({ payload, key, lane, metadata }: Job) {
  return key !== undefined && key === lane && key === metadata.note ? key : payload;
}

function make(job: Job, { kind, text, to }: Order): unknown {
  const kinds: Record<string, () => unknown> = {
    null: () => null,
    boolean: () => text === "true",
    text: () => text,
    bytes: () => Uint8Array.from(text.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16)),
    integer: () => json.parse(text),
    float: () => Number(text),
    decimal: () => sql.decimal(text),
    instant: () => new Date(text),
    now: () => job.now,
    json: () => json.parse(text),
    cell: () => sql.one(text).v,
    stored: () => redis.readBytes("GET", text),
    "stored-text": () => redis.get(text),
    native: () => natives(job, to[0])[text](),
  };
  return kinds[kind]();
}

/** The value is passed unchecked, as plain JavaScript would pass it. */
function send(job: Job, { kind, via, to }: Order, value: never): unknown {
  const key = `value:${job.id}`;
  const routes: Record<string, () => unknown> = {
    result: () => value,
    "follow-up": () => jobs.enqueue("echo", value),
    labels: () => jobs.enqueue("echo", "", { key: value, lane: value, metadata: { note: value } }),
    priority: () => jobs.enqueue("echo", "", { priority: value }),
    delay: () => jobs.enqueue("echo", "", { afterMs: value * 1000 }),
    at: () => jobs.enqueue("echo", "", { at: value }),
    redis: () => redis.set(key, kind === "json" ? json.stringify(value) : value),
    score() {
      redis.step("add", { writes: [["ZADD", key, value, "member"]] });
      return `${redis.zscore(key, "member")}`.replace("Infinity", "inf");
    },
    step() {
      redis.step("set", {
        writes: [["SET", key, kind === "json" ? json.stringify(value) : value]],
      });
      return redis.readBytes("GET", key);
    },
    check: () =>
      redis.step("check", { checks: [[["GET", "ten"], ">", value]], writes: [["SET", key, 1]] })
        .applied,
    mail: () =>
      mail.send({
        to: "ada@example.org",
        subject: "A value",
        text: "It is attached.",
        attachments: [{ name: "value", contentType: "application/octet-stream", body: value }],
      }),
    async http() {
      const body = kind === "json" ? json.stringify(value) : value;
      return (await fetch(to[0], { method: "POST", body })).arrayBuffer();
    },
    config: () => config.require("value"),
    log: () => log.info(value),
    sql() {
      sql.execute(to[0], value);
      return sql.one(to[1]).v;
    },
  };
  return routes[via]();
}

const nap = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** What an earlier job of this instance left waiting. */
let wakeEarlierJob = () => {};

/** Values and habits that only JavaScript has. */
function natives(job: Job, url: string): Record<string, () => unknown> {
  const push = (item: string) => redis.rpush(job.id, item);
  const bytes = new Uint8Array([1, 0, 255, 2]);
  const refuse = async () => {
    throw new Error("order 7 is odd");
  };
  return {
    "lone surrogate": () => "😀".slice(0, 1),
    set: () => new Set([1]),
    "bytes in JSON": () => ({ file: job.payload }),
    "NaN in JSON": () => ({ price: Number.NaN }),
    "view of bytes": () => new DataView(bytes.buffer, 1, 2),
    buffer: () => bytes.slice(1, 3).buffer,
    map: () => new Map([["a", 1]]),
    "undefined in a list": () => [undefined],
    undefined: () => undefined,
    "invalid date": () => new Date("soon"),
    "promises in a list": () => [nap(1)],
    "unknown option": () => jobs.enqueue("echo", "", { after: 5 } as never),
    "adding to exact digits": () => json.parse<number>("12345678901234567.89") + 1,
    "misspelt mail": () =>
      mail.send({ to: "a@example.org", subject: "", text: "", from: "" } as never),
    "cloning exact digits": () => structuredClone(json.parse("[12345678901234567.89]")),
    "float with 17 digits": () => json.parse<number>("19.899999999999999").toFixed(2),
    "unsigned integer": () => typeof sql.one("SELECT 9223372036854775808 AS v").v,
    "JSON from a response": () => new Response("[9007199254740993]").json(),
    "Latin-1 from a response": () => new Response(new Uint8Array([0xe9])).text(),
    "types from the host": () => [
      job.payload instanceof Uint8Array,
      job.payload.buffer instanceof ArrayBuffer,
      sql.one("SELECT body FROM files").body instanceof Uint8Array,
      redis.readBytes("GET", "file") instanceof Uint8Array,
      Object.getPrototypeOf(sql.all("SELECT 1")) === Array.prototype,
      Object.getPrototypeOf(redis.read("MGET", "ten")) === Array.prototype,
    ],

    "date in a zone": () => new Date(0).toLocaleDateString("en", { timeZone: "Asia/Shanghai" }),
    "number in a locale": () => (1234.5).toLocaleString("de"),
    "list in a locale": () => [1234.5].toLocaleString("de"),
    "numeric order": () => "a10".localeCompare("a9", undefined, { numeric: true }),
    "Turkish capitals": () => "i".toLocaleUpperCase("tr"),
    "order without a locale": () => ["b", "a"].sort((a, b) => a.localeCompare(b)),

    "async forEach": () =>
      ["a", "b"].forEach(async (line, index) => {
        await nap(20 + 30 * index);
        push(line);
      }),
    timer: () => void setTimeout(() => setTimeout(push, 5, "a"), 5),
    "interval that ends"() {
      const items = ["a", "b"];
      const timer = setInterval(
        () => (items.length ? push(`${items.shift()}`) : clearInterval(timer)),
        2,
      );
    },
    async "unread pipe"() {
      const { body } = await fetch(url, { method: "POST", body: "a" });
      body?.pipeThrough(new TransformStream({ flush: () => push("a") }, {}, { highWaterMark: 9 }));
    },
    "cleared timer": () => clearTimeout(setTimeout(push, 60_000, "a")),
    microtasks: () => queueMicrotask(() => void Promise.resolve("a").then().then().then(push)),
    "unawaited fetch": () =>
      void fetch(url, { method: "POST", body: "a" })
        .then((response) => response.text())
        .then(push),
    "unused deadline": () => void AbortSignal.timeout(60_000),
    "unawaited rejection": () => {
      push("a");
      refuse();
    },
    "late rejection": () => void nap(5).then(refuse),
    "rejection in a method": () =>
      void new (class {
        async run({ reason }: { reason: string }) {
          await null;
          throw fatal(reason);
        }
      })().run({ reason: "order 7 is odd" }),
    "refused unawaited fetch": () => void fetch(url.replace("http:", "https:")),
    "timer that throws": () => void setTimeout(() => sql.one("SELECT * FROM nowhere"), 1),
    interval: () => void setInterval(push, 60_000, "a"),
    "endless call": () => void (async () => await new Promise(() => {}))(),
    async "handled rejections"() {
      const early = refuse();
      await nap(1);
      await Promise.allSettled([early, refuse()]);
      await Promise.race([nap(1), new Promise(() => {})]);
      try {
        await Promise.all([refuse(), refuse()]);
      } catch {
        push("a");
      }
    },
    async "async functions"() {
      async function count(_first: number, ...rest: number[]) {
        return rest.length;
      }
      async function* letters() {
        yield* ["a", await Promise.resolve("b")];
      }
      const add =
        async (a: number) =>
        async (b = 2) =>
          a + b;
      for await (const letter of letters()) push(letter);
      return [
        count.length,
        await count(1, 2, 3),
        await (await add(1))(),
        nap(0) instanceof Promise,
      ];
    },
    "kinds of function"() {
      const owner = {
        async method() {
          push("a");
        },
      };
      const functions = [
        refuse,
        owner.method,
        refuse.bind(null),
        new Proxy(async () => 1, {}),
        push,
        () => refuse,
      ];
      const tag = (it: unknown) => Object.prototype.toString.call(it);
      return functions.map((it) => it instanceof refuse.constructor && tag(it).includes("Async"));
    },
    "unawaited fromAsync": () =>
      void (Array as never as { fromAsync: typeof Array.from }).fromAsync(["a", "b"], (item) =>
        nap(5).then(() => push(`${item}`)),
      ),
    "unawaited writer"() {
      const sink = new WritableStream({ write: (item) => nap(5).then(() => push(item)) });
      void sink.getWriter().write("a");
    },
    "stream that pulls": () =>
      void new ReadableStream({ pull: () => void setTimeout(push, 5, "a") }),
    "generator that throws"() {
      async function* orders() {
        yield await refuse();
      }
      void orders().next();
    },
    async "transformed streams"() {
      const body = (await fetch(url, { method: "POST", body: "a" })).body as ReadableStream;
      const reader = body.pipeThrough(new TransformStream()).getReader();
      for (let read = await reader.read(); !read.done; read = await reader.read()) {
        push(new TextDecoder().decode(read.value));
      }
    },
    async "streams left open"() {
      new WritableStream().getWriter().closed.catch(() => {});
      await Promise.race([new ReadableStream().getReader().read(), nap(1)]);
    },
    async "unawaited body stream"() {
      const { body } = await fetch(url, { method: "POST", body: "a" });
      void body
        ?.getReader()
        .read()
        .then(({ value }) => push(new TextDecoder().decode(value)));
    },
    "onabort that throws"() {
      const controller = new AbortController();
      controller.signal.onabort = () => sql.one("SELECT * FROM nowhere");
      controller.abort();
    },
    "unawaited body": () => void new Response("order 7 is odd").json(),
    "listener that throws"() {
      const [target, removed] = [new EventTarget(), () => push("a")];
      target.addEventListener("order", removed);
      target.removeEventListener("order", removed);
      target.addEventListener("order", () => sql.one("SELECT * FROM nowhere"));
      target.dispatchEvent(new Event("order"));
    },
    "leaving a reaction": () =>
      void new Promise<void>((resolve) => {
        wakeEarlierJob = resolve;
      }).then(() => redis.rpush("strays", "a")),
    "waking the earlier job": () => wakeEarlierJob(),
  };
}
