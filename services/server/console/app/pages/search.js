/** Finds a thing by its name, UUID or GUID, in every fabric. One exact match leads straight to its page. */

import { orNull } from "../api.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { heading, longTable, mentions, muted } from "../parts/layout.js";
import { empty } from "../parts/states.js";
import { Reader } from "../reader.js";
import { addressOf, currentRoute } from "../route.js";

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;
/** The start of an allocation's id, as the console prints it. */
const SHORT_ID = /^[0-9a-f]{8}-[0-9a-f]{4}$/i;
const GUID = /^(0x(:?[0-9a-f]){1,16}|(:?[0-9a-f]){12,16})$/i;
const KINDS = { servers: "Server", tenants: "Tenant", gpus: "GPU", ports: "Port", allocations: "Allocation" };

/** @typedef {{fabric: string, section: keyof typeof KINDS, name: string, note?: string | null}} Match */

/** @param {View} view */
export async function searchPage({ read, readSlowly, route }) {
  const text = route.query.q ?? "";
  const fabrics = (await read.fabrics()).items;
  const readers = fabrics.map(({ name }) => (name === read.fabric ? read : new Reader(name, read.at)));
  const href = (/** @type {Match} */ match) => addressOf({ ...match, query: { at: read.at } });
  /** @param {(read: Reader, text: string) => Promise<Match[]>} find */
  const everywhere = async (find) => (await Promise.all(readers.map((read) => find(read, text)))).flat();

  const exact = text ? await everywhere(exactMatches) : [];
  if (exact.length === 1 && currentRoute().query.q === text) location.replace(href(exact[0]));
  const matches = exact.length ? exact : await partialMatches(readSlowly, text);
  const none = empty(
    "search",
    "Nothing found",
    "Search by part of a server's or tenant's name, by a label's value, or by a UUID, GUID or allocation id.",
  );
  const cells = (/** @type {Match} */ match) => [
    h("a", { href: href(match) }, h("b", {}, match.name)),
    KINDS[match.section],
    match.fabric,
    muted(match.note),
  ];
  return [
    heading("Search", `${count(matches.length, "result")} for “${text}”`),
    h(
      "div.card",
      {},
      matches.length ? longTable("rows", ["Name", "Kind", "Fabric", "About"], matches, cells, 25) : none,
    ),
  ];
}

/**
 * Hardware that has gone is found through its events.
 * @param {Reader} read
 * @param {string} text
 */
async function exactMatches(read, text) {
  const isName = !/[/,]|^\.\.?$/.test(text);
  const hasEvents = async (/** @type {Query} */ filter) =>
    (await read.events({ ...filter, limit: 1 })).items.length > 0;
  const hasAny = async (/** @type {"devices" | "ports"} */ list, /** @type {Query} */ filter) =>
    (await read.page(list, filter)).items.length > 0 || hasEvents(filter);
  const exists = async (/** @type {"servers" | "tenants" | "allocations"} */ list) =>
    Boolean(await read.one(list, text).catch(orNull));
  /** @type {[Match["section"], string, false | Promise<boolean>][]} */
  const guesses = [
    ["servers", text, isName && exists("servers").then((found) => found || hasEvents({ server: text }))],
    ["tenants", text, isName && exists("tenants")],
    ["gpus", text, hasAny("devices", { uuid: text })],
    ["gpus", `GPU-${text}`, UUID.test(text) && hasAny("devices", { uuid: `GPU-${text}` })],
    ["ports", text, GUID.test(text) && hasAny("ports", { guid: text })],
    ["allocations", text, UUID.test(text) && exists("allocations")],
  ];
  const allocation = SHORT_ID.test(text) && (await allocationStarting(read, text));
  if (allocation) guesses.push(["allocations", allocation, Promise.resolve(true)]);
  const found = await Promise.all(guesses.map(([, , found]) => found));
  return guesses
    .filter((_, index) => found[index])
    .map(([section, name]) => ({ fabric: read.fabric, section, name }));
}

/**
 * An id starts with the position of the event that made it.
 * @param {Reader} read
 * @param {string} start
 */
async function allocationStarting(read, start) {
  const seq = parseInt(start.replace("-", ""), 16);
  const [event] = (await read.events({ order: "oldest", after: Math.max(seq - 1, 0), limit: 1 })).items;
  const id = event && "allocation" in event ? event.allocation : "";
  return id.startsWith(start.toLowerCase()) && id;
}

/** @param {Reader} read @param {string} text @returns {Promise<Match[]>} */
async function partialMatches(read, text) {
  const [tenants, servers] = await Promise.all([read.all("tenants"), read.all("servers")]);
  /** @param {Match["section"]} section @param {string} name @param {Match["note"]} note */
  const match = (section, name, note) => ({ fabric: read.fabric, section, name, note });
  return [
    ...tenants.items
      .filter(({ name, aliases }) => mentions(text, [name, ...aliases]))
      .map(({ name, description }) => match("tenants", name, description)),
    ...servers.items
      .filter(({ name, aliases, labels }) => mentions(text, [name, ...aliases, ...Object.values(labels)]))
      .map(({ name, gpus, models, tenants }) =>
        match("servers", name, [count(gpus, "GPU"), ...models, ...tenants].join(" · ")),
      ),
  ];
}
