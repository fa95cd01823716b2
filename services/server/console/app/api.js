/** Calls of the public API. */

import { token } from "./session.js";

/** A call that the ledger refused, or that never reached it. */
export class Refusal extends Error {
  /** @param {Api["Code"] | "UNREACHABLE"} code @param {string} detail */
  constructor(code, detail) {
    super(detail);
    this.code = code;
  }
}

/** @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/**
 * Relative, so that a proxy may serve the ledger below a path of its own.
 * @param {string[]} path the segments after `/v1/`
 * @param {Query} query
 */
export const address = (path, query = {}) =>
  `v1/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;

/**
 * @param {string} url
 * @param {RequestInit} options
 */
export async function request(url, options = {}) {
  const headers = { Authorization: `Bearer ${token()}`, ...options.headers };
  const response = await fetch(url, { cache: "no-store", ...options, headers }).catch(() => {
    throw new Refusal("UNREACHABLE", "The ledger does not answer. Check that it is running.");
  });
  if (response.ok) return response;
  if (response.headers.get("Content-Type") !== "application/problem+json") {
    throw new Refusal("UNREACHABLE", `Something in front of the ledger answered ${response.status}.`);
  }
  /** @type {Api["Problem"]} */
  const problem = await response.json();
  throw new Refusal(problem.code, problem.detail);
}

/**
 * @param {Api["Command"]} command
 * @returns {Promise<Api["Reply"]>}
 */
export async function send(command) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" } };
  return (await request(address(["commands"]), { ...options, body: JSON.stringify(command) })).json();
}

/**
 * For `catch`: turns "there is no such thing" into null.
 * @param {unknown} error
 */
export function orNull(error) {
  if (error instanceof Refusal && error.code.endsWith("NOT_FOUND")) return null;
  throw error;
}
