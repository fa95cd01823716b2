/** One tenant: both books, its holdings over time, its usage and its history. */

import { orNull } from "../api.js";
import { h } from "../dom.js";
import { number, time } from "../format.js";
import { findingLines } from "../parts/finding.js";
import { history } from "../parts/history.js";
import { holdings } from "../parts/holdings.js";
import { holdsSummary } from "../parts/holds.js";
import {
  ago,
  allocationLink,
  badge,
  card,
  chips,
  facts,
  figure,
  heading,
  more,
  muted,
  numeric,
  rowsShown,
  table,
} from "../parts/layout.js";
import { empty } from "../parts/states.js";
import { usage } from "../parts/usage.js";
import { MOST_ITEMS } from "../reader.js";
import { to } from "../route.js";
import { FINDINGS, measureName, VERDICTS } from "../words.js";
import { quota } from "./tenants.js";

/** @param {View} view @param {string} name */
export async function tenantPage(view, name) {
  const { read, now } = view;
  const limit = Math.min(rowsShown("allocations", 8), MOST_ITEMS);
  const [tenant, findings, allocations] = await Promise.all([
    read.one("tenants", name).catch(orNull),
    read.page("findings", { tenant: name, limit: 10 }).catch(orNull),
    read.page("allocations", { tenant: name, limit }).catch(orNull),
  ]);
  const differences = findings?.items.length
    ? card("Findings", null, findingLines(findings.items, now))
    : null;
  if (!tenant) {
    const gone =
      "There is no such tenant at this moment. It may have been deleted, or be known only to a source.";
    return [heading(name, gone), differences, !view.caller.tenant && history(view, { tenant: name })];
  }
  const verdict = VERDICTS[tenant.verdict];
  // Findings come worst first.
  const worst = tenant.verdict === "leaking" ? findings?.items.find(({ state }) => state === "open") : null;
  const meaning = worst ? `${FINDINGS[worst.kind].name}: ${FINDINGS[worst.kind].meaning}` : verdict.meaning;
  return [
    heading(
      [name, badge(verdict)],
      [tenant.description, meaning].filter(Boolean).join(" · "),
      h("a.button", { href: to("fleet", "", { tenant: name }) }, "Show on the map"),
    ),
    differences,
    h(
      "div.columns.aside",
      {},
      card("Counters", null, counters(tenant)),
      card(
        "Account",
        null,
        facts({
          "GPUs against the quota": quota(tenant),
          "Unhealthy GPUs held": number(tenant.unhealthyGpus),
          "Known to sources as": tenant.aliases.join(", "),
          "InfiniBand PKey": tenant.pkey && h("code", {}, tenant.pkey),
          Created: `${time(tenant.createdAt)} UTC`,
          Id: h("code", {}, tenant.id),
        }),
      ),
    ),
    holdings(view, tenant),
    usage(view, name),
    card(
      "Allocations",
      null,
      allocationTable(allocations?.items ?? [], now),
      allocations?.next && more("allocations", limit),
    ),
    history(view, { tenant: name }),
  ];
}

/** Every counter and resource that the API gives, beside each source's word on it. @param {Api["TenantView"]} tenant */
function counters({ counters, resources, observed }) {
  const ledger = new Map([...Object.entries(counters), ...Object.entries(resources)]);
  for (const { counter } of observed) if (!ledger.has(counter)) ledger.set(counter, 0);
  const rows = [...ledger].flatMap(
    /** @returns {Content[][]} */ ([measure, value]) => {
      const name = h("span", { title: measure }, measureName(measure));
      const words = observed.filter(({ counter }) => counter === measure);
      if (!words.length) return [[name, figure(value), muted("–"), muted("No source sees it"), null]];
      return words.map((word) => [
        name,
        [figure(word.ledger), word.ledger !== value && muted(` of ${number(value)}`)],
        figure(word.observed),
        word.source,
        difference(word.observed - word.ledger),
      ]);
    },
  );
  return table(["Counter", numeric("Ledger"), numeric("Observed"), "Source", "Difference"], rows);
}

/** @param {number} excess */
function difference(excess) {
  if (excess > 0) return badge({ name: `${number(excess)} more`, tone: "bad" });
  return excess < 0 ? badge({ name: `${number(-excess)} fewer`, tone: "warn" }) : muted("None");
}

/** @param {Api["AllocationView"][]} allocations @param {number} now */
function allocationTable(allocations, now) {
  if (!allocations.length) return empty("fleet", "This tenant holds nothing");
  return table(
    ["Allocation", "Holds", "Labels", "Granted", "Expires"],
    allocations.map(({ id, holds, labels, createdAt, expiresAt }) => [
      allocationLink(id),
      holdsSummary(holds),
      chips(labels),
      ago(createdAt, now),
      expiresAt ? time(expiresAt) : muted("Never"),
    ]),
  );
}
