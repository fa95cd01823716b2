/** Finds the page of an address. */

import { Refusal } from "../api.js";
import { h } from "../dom.js";
import { heading } from "../parts/layout.js";
import { commands, empty } from "../parts/states.js";
import { allocationPage } from "./allocation.js";
import { findingPage, findingsPage } from "./findings.js";
import { fleetPage } from "./fleet.js";
import { gpuPage, portPage } from "./gpu.js";
import { overviewPage } from "./overview.js";
import { searchPage } from "./search.js";
import { serverPage } from "./server.js";
import { tenantPage } from "./tenant.js";
import { tenantsPage } from "./tenants.js";

/** @type {Map<string, (view: View, name: string) => Promise<Content>>} */
const PAGES = new Map(
  Object.entries({
    "": (/** @type {View} */ view) =>
      view.caller.tenant ? tenantPage(view, view.caller.tenant.name) : overviewPage(view),
    fleet: fleetPage,
    tenants: tenantsPage,
    findings: findingsPage,
    search: searchPage,
    "tenants/*": tenantPage,
    "findings/*": findingPage,
    "servers/*": serverPage,
    "gpus/*": gpuPage,
    "ports/*": portPage,
    "allocations/*": allocationPage,
  }),
);

/**
 * @param {Omit<View, "fabric" | "seq">} context
 * @returns {Promise<Content>}
 */
export async function pageFor(context) {
  const { route, read, fabrics } = context;
  if (!fabrics.length) return welcome();
  const page = PAGES.get(route.section + (route.name && "/*"));
  if (!page) throw new Refusal("NOT_FOUND", "The console has no page at this address.");
  if (read.at && !(read.at.includes("T") && context.now)) {
    throw new Refusal("INVALID_QUERY", "The moment in this address is no time such as 2027-01-02T10:00:00Z.");
  }
  const { items, seq } = await read.fabrics();
  const fabric = items.find(({ name }) => name === route.fabric);
  if (!fabric)
    throw new Refusal(
      "FABRIC_NOT_FOUND",
      `There ${read.at ? "was" : "is"} no fabric named ${route.fabric} that this token may see.`,
    );
  return page({ ...context, fabric, seq }, route.name);
}

const welcome = () => [
  heading("Welcome", "The ledger is running, and empty."),
  h(
    "div.card",
    {},
    empty(
      "fleet",
      "There is no fabric yet",
      "A fabric is one cluster, with its servers and tenants. Create one, and this page follows.",
      commands("gpuledger fabric create east --planes compute,infiniband"),
      h("p", {}, "To look around first, run ", h("code", {}, "gpuledger demo"), "."),
    ),
  ),
];
