/** @import { Params } from "../lib/route.js" */
/** @import { Options } from "./http.js" */
/** @import { Live } from "./live.js" */
/** @import { Errors, History, Job, Queue, Runner, Status, Version } from "./types.js" */
import { param, query } from "../lib/route.js";
import { OFTEN, watch } from "./live.js";
import { call } from "./session.js";

const SOMETIMES = 10_000;
const SELDOM = 30_000;
// Above this many queues, chart data is polled less often, because each queue adds five series.
const MANY_QUEUES = 40;

/** The API routes of one tenant, each with its polling interval. */
export class Tenant {
  /** @param {string} name */
  constructor(name) {
    this.name = name;
  }

  /**
   * The URL of one of the tenant's pages. It carries over the charts' selected range.
   * @param {string} [path]
   * @param {Params} [params]
   */
  href(path = "", params = {}) {
    return `#/${this.name}${path && `/${path}`}${query({ ...params, range: param("range") })}`;
  }

  /** @param {string} method @param {string} path @param {Options} [options] */
  send(method, path, options) {
    return call(`tenants/${this.name}/${path}`, { method, ...options });
  }

  /** @returns {Live<Status>} */
  status() {
    return this.#watch("status", OFTEN);
  }

  /** @param {string} range @param {string} [queue] @returns {Live<History>} */
  history(range, queue) {
    const heavy = !queue && (this.status().value?.queues.length ?? 0) > MANY_QUEUES;
    const everyMs = range !== "5m" ? SELDOM : heavy ? SOMETIMES : OFTEN;
    return this.#watch(`history${query({ range, queue })}`, everyMs);
  }

  /**
   * @param {Queue} queue
   * @param {{ offset?: number, limit?: number }} [page]
   * @returns {Live<Errors>}
   */
  errors({ name, dead }, page = {}) {
    // Grouping reads every dead letter, so refetch on each change of count only while they are few.
    const [everyMs, tag] = dead < 1000 ? [SOMETIMES, String(dead)] : [SELDOM, ""];
    return this.#watch(`queues/${name}/errors${query(page)}`, everyMs, tag);
  }

  /** @param {string} queue @param {Params} filter @returns {Live<{ jobs: Job[] }>} */
  jobs(queue, filter) {
    return this.#watch(`queues/${queue}/jobs${query(filter)}`, 2 * OFTEN);
  }

  /** @param {string} key @returns {Live<{ jobs: Job[] }>} */
  jobsWithKey(key) {
    return this.#watch(`jobs${query({ key })}`, SOMETIMES);
  }

  /** @param {string} id @returns {Live<Job>} */
  job(id) {
    const { value } = this.#watch(`jobs/${id}`, SOMETIMES);
    const hasEnded = value && value.state !== "waiting" && value.state !== "running";
    return this.#watch(`jobs/${id}`, hasEnded ? SOMETIMES : OFTEN);
  }

  /** @returns {Live<{ handlers: Version[], undeployed: Version[] }>} */
  handlers() {
    return this.#watch("handlers", 2 * OFTEN);
  }

  /** @param {string} name @returns {Live<{ versions: Version[] }>} */
  versions(name) {
    return this.#watch(`handlers/${name}/versions`, OFTEN);
  }

  /** @param {string} path @param {number} everyMs @param {string} [tag] */
  #watch(path, everyMs, tag) {
    return watch(`tenants/${this.name}/${path}`, everyMs, tag);
  }
}

/** The routes that span all tenants, which need the admin token. */
export const fleet = {
  /** @returns {Live<{ tenants: Status[] }>} */
  tenants: () => watch("status", SOMETIMES),
  /** @returns {Live<{ runners: Runner[] }>} */
  runners: () => watch("runners", OFTEN),
};
