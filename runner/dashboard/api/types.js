// The API's response types: the part of runner/src/api/views/ that the dashboard reads.

/** @typedef {string | { base64: string }} Data */
/** @typedef {"running" | "waiting" | "blocked" | "dead" | "done" | "cancelled"} State */
/** @typedef {"read" | "deploy" | "enqueue"} Scope */
/** @typedef {{ tenant: string, admin: boolean, scope: Scope | null }} Identity */
/** @typedef {{ kind: string, name: string, backlog: number, error: string | null }} Source */
/** @typedef {{ done: number, failed: number }} Tally */
/** @typedef {Tally & { mean_ms: number | null }} Figures */
/** @typedef {{ errors: ErrorGroup[], total: number, as_of: string }} Errors */
/**
 * @typedef {{ version: number | null, canary: Queue["canary"], changed: boolean }} Switch
 */

/**
 * @typedef {object} Status
 * @property {string} tenant
 * @property {Queue[]} queues
 * @property {string | null} database_error
 * @property {string | null} relay_error
 * @property {string | null} redis_error
 */

/**
 * @typedef {object} Queue
 * @property {string} name
 * @property {number | null} version Null if its handler is undeployed.
 * @property {{ version: number, percent: number } | null} canary
 * @property {{ version: number, why: string } | null} withdrawn
 * @property {boolean} paused
 * @property {string | null} held Why no runner claims its jobs.
 * @property {string} as_of When it was counted, by Redis's clock.
 * @property {number} waiting
 * @property {number} due
 * @property {number | null} oldest_due_ms
 * @property {number} running
 * @property {number} in_doubt
 * @property {number} blocked
 * @property {number} dead
 * @property {number} done
 * @property {number} failed
 * @property {Tally} recent The attempts of the last minute.
 * @property {Source[]} sources
 */

/** @typedef {"done" | "failed" | "backlog" | "lateness_ms" | "run_ms"} Measure */
/** @typedef {Record<Measure, (number | null)[]>} Series */

/**
 * @typedef {object} History
 * @property {number} start_ms
 * @property {number} step_ms
 * @property {Series} total
 * @property {Record<string, Series | undefined>} queues
 */

/**
 * @typedef {object} Job
 * @property {string} id
 * @property {string} queue
 * @property {State} state
 * @property {number} attempts
 * @property {string | null} key
 * @property {string | null} lane
 * @property {number} priority
 * @property {string} due
 * @property {string | null} since
 * @property {number | null} version
 * @property {Data | null} payload
 * @property {Record<string, string>} metadata
 * @property {string | null} error
 * @property {Attempt[]} history Only the attempts that failed or logged.
 * @property {Data | null} result
 * @property {number | null} result_size
 */

/**
 * @typedef {object} Attempt
 * @property {number} attempt
 * @property {number} version
 * @property {string} at
 * @property {string | null} error
 * @property {{ level: "debug" | "info" | "warn" | "error", message: string }[]} log
 */

/**
 * @typedef {object} ErrorGroup
 * @property {string} id
 * @property {string} pattern
 * @property {string} example
 * @property {number} count
 * @property {string} first
 * @property {string} last
 * @property {string} job
 */

/**
 * @typedef {object} Version
 * @property {string} name
 * @property {number} version
 * @property {boolean} active
 * @property {boolean} previous Whether a rollback would return to this version.
 * @property {number | null} canary Its percentage of the attempts.
 * @property {string | null} withdrawn
 * @property {number} done
 * @property {number} failed
 * @property {number | null} mean_ms
 * @property {Figures | null} trial Figures since the canary began, on it and the active version.
 * @property {string} digest
 * @property {number} size
 * @property {string} deployed_at
 * @property {Record<string, unknown>} manifest
 */

/**
 * @typedef {object} Runner
 * @property {string} id
 * @property {string} host
 * @property {number} pid
 * @property {string} version
 * @property {string} started_at
 * @property {string} seen_at
 * @property {number} running
 * @property {number} concurrency
 * @property {boolean} draining
 */

export {};
