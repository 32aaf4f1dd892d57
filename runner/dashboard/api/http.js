export class ApiError extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @typedef {{ method?: string, body?: object, signal?: AbortSignal }} Options */

/**
 * @param {string} token
 * @param {string} path Under `v1/`, which is relative so that a proxy may add a prefix.
 * @param {Options} [options]
 * @returns {Promise<any>}
 */
export async function request(token, path, { method, body, signal } = {}) {
  const response = await fetch(`v1/${path}`, {
    method,
    headers: { authorization: `Bearer ${token}` },
    body: body && new Blob([JSON.stringify(body)], { type: "application/json" }),
    cache: "no-store",
    signal,
  }).catch(() => {
    throw new ApiError(0, "the runner does not answer");
  });
  // A proxy's error page is not JSON.
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  throw new ApiError(
    response.status,
    answer?.error ?? `unexpected answer: HTTP ${response.status}`,
  );
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error @param {number} status */
export const hasStatus = (error, status) => error instanceof ApiError && error.status === status;
