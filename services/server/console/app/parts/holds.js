/** Holds in a few words. */

import { h } from "../dom.js";
import { amounts, count, ranges } from "../format.js";
import { PLANES } from "../words.js";
import { joined, link, muted } from "./layout.js";

/** @typedef {Api["Hold"] & {count?: number}} AnyHold */

/** `GPUs 1–4`, `gpu2: cores 50` @param {AnyHold} hold */
export function units({ gpuIds = [], absentGpus = [], device, resources, count: unnamed }) {
  const parts = [
    gpuIds.length > 0 && `${gpuIds.length > 1 ? "GPUs" : "GPU"} ${ranges(gpuIds)}`,
    ...absentGpus.map((name) => `${name} (absent)`),
    unnamed && `${unnamed} unnamed`,
    resources && `${device ? `${device}: ` : ""}${amounts(resources)}`,
  ];
  return parts.filter(Boolean).join(", ") || "the server";
}

/**
 * What is held on each server, with the planes of the same units folded together.
 * @param {AnyHold[]} holds
 */
export function byServer(holds) {
  /** @type {Map<string, Map<string, string[]>>} */
  const servers = new Map();
  for (const hold of holds) {
    const [parts, what] = [servers.get(hold.server) ?? new Map(), units(hold)];
    const plane = hold.plane ? [PLANES[hold.plane] + (hold.attachment ? ` (${hold.attachment})` : "")] : [];
    servers.set(hold.server, parts.set(what, [...(parts.get(what) ?? []), ...plane]));
  }
  return [...servers].map(([server, parts]) => ({
    server,
    what: [...parts]
      .map(([what, planes]) => (planes.length ? `${what} on ${planes.join(", ")}` : what))
      .join("; "),
  }));
}

/**
 * A few lines, however many holds there are.
 * @param {AnyHold[]} holds
 */
export function holdsSummary(holds, most = 3) {
  /** @type {Map<string, string[]>} */
  const alike = new Map();
  for (const { server, what } of byServer(holds)) {
    if (!alike.get(what)?.push(server)) alike.set(what, [server]);
  }
  const lines = [...alike].map(([what, servers]) => {
    const named = joined(servers.slice(0, most).map((server) => link("servers", server)));
    return h(
      "div",
      {},
      named,
      servers.length > most && ` and ${servers.length - most} more`,
      muted(" · ", what),
    );
  });
  return [
    lines.slice(0, most),
    lines.length > most && muted(`and ${count(lines.length - most, "other shape")}`),
  ];
}
