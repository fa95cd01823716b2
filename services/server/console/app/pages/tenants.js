/** All tenants, and their usage. */

import { h } from "../dom.js";
import { count, number } from "../format.js";
import {
  badge,
  card,
  figure,
  filterBox,
  heading,
  link,
  longTable,
  mentions,
  meter,
  muted,
  numeric,
} from "../parts/layout.js";
import { commands, empty } from "../parts/states.js";
import { usage } from "../parts/usage.js";
import { entries, measureName, VERDICTS } from "../words.js";

/** @param {View} view */
export async function tenantsPage(view) {
  const { items } = await view.read.all("tenants");
  const filter = view.route.query.filter ?? "";
  const found = items.filter(({ name, description, aliases, verdict }) =>
    mentions(filter, [name, description, verdict, ...aliases]),
  );
  const none = items.length
    ? empty("search", "No tenant matches", "The filter looks at names, aliases, descriptions and verdicts.")
    : noTenants(view.fabric);
  return [
    heading(
      "Tenants",
      `${count(items.length, "tenant")} in ${view.fabric.name}: those that leak first, then the largest`,
    ),
    card("Holdings", filterBox("Filter tenants"), found.length ? tenantTable(found) : none),
    usage(view),
  ];
}

/** @param {Api["TenantView"][]} tenants */
function tenantTable(tenants) {
  const counters = entries(tenants[0].counters)
    .map(([counter]) => counter)
    .filter((counter) => tenants.some((tenant) => tenant.counters[counter]));
  return longTable(
    "rows",
    ["Tenant", "Verdict", "Quota", ...counters.map((counter) => numeric(measureName(counter)))],
    largestFirst(tenants).sort((a, b) => Number(b.verdict === "leaking") - Number(a.verdict === "leaking")),
    (tenant) => [
      [
        h("b", {}, link("tenants", tenant.name)),
        tenant.description && h("div.muted.clipped", {}, tenant.description),
      ],
      badge(VERDICTS[tenant.verdict]),
      quota(tenant),
      ...counters.map((counter) => figure(tenant.counters[counter])),
    ],
    25,
  );
}

/** @param {Api["TenantView"]} tenant */
export const quota = ({ gpusCharged, maxGpusAllowed: most }) =>
  h(
    "div.quota",
    {},
    h("span", {}, number(gpusCharged), muted(most == null ? ", no limit" : ` of ${number(most)}`)),
    most != null && meter(gpusCharged, most),
  );

/** @param {Api["TenantView"][]} tenants */
export const largestFirst = (tenants) => tenants.toSorted((a, b) => b.gpusCharged - a.gpusCharged);

/** @param {Api["FabricView"]} fabric */
export const noTenants = ({ name }) =>
  empty("tenants", "No tenants yet", commands(`gpuledger tenant create acme --fabric ${name}`));
