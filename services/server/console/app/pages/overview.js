/** The fabric at a glance. */

import { h } from "../dom.js";
import { count, duration, number, percent, sum } from "../format.js";
import { findingLines } from "../parts/finding.js";
import {
  ago,
  badge,
  card,
  figure,
  heading,
  link,
  longTable,
  meter,
  muted,
  stateMark,
} from "../parts/layout.js";
import { commands, empty } from "../parts/states.js";
import { to } from "../route.js";
import { measureName, PLANES } from "../words.js";
import { noServers } from "./fleet.js";
import { largestFirst, noTenants } from "./tenants.js";

const LINES = 6;

/** @param {View} view */
export async function overviewPage({ fabric, read, now }) {
  const [findings, sources, tenants] = await Promise.all([
    read.page("findings", { state: "open", limit: LINES }),
    read.all("sources"),
    read.all("tenants"),
  ]);
  const size = [count(fabric.gpus, "GPU"), count(fabric.servers, "server"), count(fabric.tenants, "tenant")];
  const planes = fabric.planes.map((plane) => PLANES[plane]).join(", ");
  const faultyHeld = sum(tenants.items, (tenant) => tenant.unhealthyGpus);
  return [
    heading("Overview", [...size, planes].join(" · ")),
    fabric.servers ? capacity(fabric, faultyHeld) : noServers(fabric),
    h(
      "div.columns",
      {},
      card(
        "Open findings",
        link("findings", "", findings.next ? "More are open" : "All findings"),
        findings.items.length ? findingLines(findings.items, now) : nothingFound(sources.items),
      ),
      card("Largest tenants", link("tenants", "", "All tenants"), largest(fabric, tenants.items)),
    ),
    card("Sources", null, sourceTable(fabric, sources.items, now)),
  ];
}

/** @param {Api["FabricView"]} fabric @param {number} faultyHeld */
function capacity(fabric, faultyHeld) {
  const share = (/** @type {number} */ gpus) =>
    `${Math.round((100 * gpus) / (fabric.gpus || 1))}% of the fleet`;
  const alsoHeld = (/** @type {number} */ gpus) =>
    gpus ? `Tenants hold ${number(gpus)} more` : "Tenants hold none";
  /** @type {[Api["UnitState"], number, string][]} */
  const states = [
    ["held", fabric.heldGpus, share(fabric.heldGpus)],
    ["free", fabric.freeGpus, "Ready to be granted"],
    ["withheld", fabric.withheldGpus, "Free only on paper"],
    ["unhealthy", fabric.unhealthyGpus, alsoHeld(faultyHeld)],
    ["quarantined", fabric.quarantinedGpus, alsoHeld(fabric.heldQuarantinedGpus)],
  ];
  return h(
    "section.card.capacity",
    { "aria-label": "GPUs by state" },
    h(
      "div.tiles",
      {},
      states.map(([state, gpus, note]) =>
        h(
          "a.tile",
          { href: to("fleet", "", { colour: "state", state }) },
          stateMark(state),
          h("b", {}, number(gpus)),
          muted(note),
        ),
      ),
    ),
    h(
      "div.stack",
      { "aria-hidden": true },
      states.map(
        ([state, gpus]) => gpus > 0 && h(`i.${state}`, { style: { width: percent(gpus, fabric.gpus) } }),
      ),
    ),
  );
}

/** No finding is good news only if something has been compared. @param {Api["SourceView"][]} sources */
export const nothingFound = (sources) =>
  sources.some((source) => source.sees.length)
    ? empty("good", "No open findings", "The ledger agrees with what its sources last reported.")
    : empty(
        "plain",
        "Nothing to compare yet",
        "Findings appear once a source reports who is really on the fabric.",
      );

/** @param {Api["FabricView"]} fabric @param {Api["TenantView"][]} tenants */
function largest(fabric, tenants) {
  if (!tenants.length) return noTenants(fabric);
  const top = largestFirst(tenants).slice(0, LINES);
  const line = (/** @type {Api["TenantView"]} */ { name, gpusCharged }) =>
    h(
      "a",
      { href: to("tenants", name) },
      h("b", {}, name),
      meter(gpusCharged, top[0].gpusCharged),
      h("span", {}, figure(gpusCharged), muted(" GPUs")),
    );
  return h("div.ranking", {}, top.map(line));
}

/** @param {Api["FabricView"]} fabric @param {Api["SourceView"][]} sources @param {number} now */
function sourceTable(fabric, sources, now) {
  if (!sources.length) {
    const example = commands(`gpuledger sync --fabric ${fabric.name} --from kubernetes nodes-and-pods.json`);
    return empty(
      "info",
      "No source has reported",
      "Sources are Kubernetes, Slurm, UFM, a fabric manager or a spreadsheet.",
      example,
    );
  }
  return longTable(
    "sources",
    ["Source", "Status", "Last report", "Expected", "Sees"],
    sources.toSorted((a, b) => Number(b.stale) - Number(a.stale) || Number(b.live) - Number(a.live)),
    (source) => [
      h("b", {}, source.name),
      badge(
        source.stale
          ? { name: "Stale", tone: "warn" }
          : source.live
            ? { name: "Live", tone: "good" }
            : { name: "Occasional", tone: "plain" },
      ),
      ago(source.observedAt, now),
      source.intervalSeconds ? `every ${duration(source.intervalSeconds * 1000)}` : muted("–"),
      source.sees.map(measureName).join(", ") || muted("Inventory only"),
    ],
  );
}
