/** Events in words, and the history of one thing. */

import { h } from "../dom.js";
import { count, iso, number, time } from "../format.js";
import { MOST_ITEMS } from "../reader.js";
import { withQuery } from "../route.js";
import { FINDINGS, measureName, PLANES, spelled } from "../words.js";
import { holdsSummary, units } from "./holds.js";
import { card, link, more, muted, rowsShown, table } from "./layout.js";
import { empty, later } from "./states.js";

/**
 * What an event says besides its type and its tenant.
 * @param {Api["Event"]} event
 * @param {{server?: string, most?: number}} detail a server leaves out what it did elsewhere
 * @returns {Content}
 */
export function describe(event, { server, most }) {
  const here = (/** @type {import("./holds.js").AnyHold[]} */ holds) =>
    holdsSummary(
      holds.some((hold) => hold.server === server) ? holds.filter((hold) => hold.server === server) : holds,
      most,
    );
  switch (event.type) {
    case "allocated":
    case "assigned":
      return here(event.holds);
    case "released":
      return [here(event.holds), event.cause !== "requested" && muted(spelled(event.cause))];
    case "renewed":
      return `Until ${time(event.expiresAt)}`;
    case "attachmentShared":
    case "serverRetired":
      return link("servers", event.server);
    case "fabricCreated":
    case "fabricUpdated":
      return event.planes.map((plane) => PLANES[plane]).join(", ");
    case "tenantCreated":
    case "tenantUpdated":
      return event.maxGpusAllowed == null ? "No quota" : `Quota of ${count(event.maxGpusAllowed, "GPU")}`;
    case "pkeyAssigned":
      return h("code", {}, event.pkey);
    case "nvlinkPartitionAssigned":
      return `Partition ${event.partitionId}`;
    case "tenantDeleted":
      return null;
    case "serverAdded":
    case "serverChanged":
      return [link("servers", event.server), muted(" · ", changes(event))];
    case "quarantined":
    case "unquarantined":
      return [link("servers", event.server), muted(" · ", event.devices?.join(", ") ?? units(event))];
    case "gpuReplaced":
      return [link("gpus", event.from), " by ", link("gpus", event.to)];
    case "evidenceChanged":
      return `${event.source}: ${count(event.sightings.length, "sighting")}`;
    case "synced":
    case "coverageChanged":
    case "reportSetAside":
    case "sourceForgotten":
      return event.source;
    case "findingOpened":
    case "findingRevised":
    case "reclaimRequested":
      return [h("div", {}, subject(event)), here(event.holds)];
    case "findingClosed":
      return [subject(event), muted(" · ", spelled(event.cause))];
  }
}

/** @param {Pick<Api["FindingClosure"], "kind" | "counter" | "source">} finding */
const subject = ({ kind, counter, source }) =>
  FINDINGS[kind].name + (counter ? `: ${measureName(counter)}` : "") + (source ? `, from ${source}` : "");

/** @param {Api["ServerChange"]} change */
function changes({ source, devices = [] }) {
  const faults = devices.flatMap((device) => {
    const says = device.sources.find((word) => word.source === source)?.says;
    return says && says !== "healthy" ? `${device.name} ${says}` : [];
  });
  const what = faults.length
    ? faults.slice(0, 8).join(", ")
    : devices.length
      ? count(devices.length, "device")
      : "its facts";
  return `${what}, from ${source}`;
}

/** @param {Api["Event"]} event */
export const tenantOf = (event) => ("tenant" in event ? event.tenant : null);

/**
 * The latest events of something up to the moment shown, newest first.
 * @param {View} view
 * @param {Query} filter
 * @param {string} [server]
 */
export const history = (view, filter, server) =>
  card("History", muted("Choose a time to see that moment"), later(events(view, filter, server)));

/** @type {(...args: Parameters<typeof history>) => Promise<Content>} */
async function events({ read, now, seq }, filter, server) {
  const limit = Math.min(rowsShown("events", 15), MOST_ITEMS);
  const page = await read.events({ ...filter, limit, to: read.at && iso(now + 1) });
  const rows = page.items
    .filter((event) => !read.at || event.seq <= seq)
    .map((event) => {
      const tenant = tenantOf(event);
      return [
        h(
          "a.nowrap",
          { href: withQuery({ at: event.at }), title: `Event ${number(event.seq)}` },
          time(event.at),
        ),
        h("b.nowrap", {}, spelled(event.type)),
        ...(filter.tenant ? [] : [tenant && link("tenants", tenant)]),
        describe(event, { server }),
        [event.actor, event.reason && h("div.muted", {}, event.reason)],
      ];
    });
  if (!rows.length) return empty("info", "No events", "Nothing that this token may see has happened here.");
  const titles = ["Time (UTC)", "Event", ...(filter.tenant ? [] : ["Tenant"]), "What", "By"];
  return [table(titles, rows), page.next && limit < MOST_ITEMS && more("events", limit)];
}
