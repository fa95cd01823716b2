/** GPU-hours over a period, and their download. */

import { address, request } from "../api.js";
import { h } from "../dom.js";
import { date, DAY, hours, iso, sum, time } from "../format.js";
import { openDialog } from "./dialog.js";
import { icon } from "./icons.js";
import { card, link, longTable, muted, numeric, picker } from "./layout.js";
import { empty, failure, later } from "./states.js";

/** @typedef {{id: string, name: string, from: number, to: number}} Period */

/**
 * The last days, then each month of the fabric's life. None goes past the moment shown.
 * @param {View} view
 * @returns {Period[]}
 */
function periods({ fabric, now, read }) {
  // In the present they end with the minute, so that they are not read again each second.
  const to = read.at ? now : Math.ceil(now / 60_000) * 60_000;
  const all = [30, 7, 1].map((days) => {
    const name = days > 1 ? `Last ${days} days` : "Last 24 hours";
    return { id: `${days}d`, name, from: to - days * DAY, to };
  });
  const month = (/** @type {number} */ ago) =>
    Date.UTC(new Date(now).getUTCFullYear(), new Date(now).getUTCMonth() - ago);
  for (let ago = 0; month(ago - 1) > Date.parse(fabric.createdAt); ago++) {
    const from = month(ago);
    const name = date(from, { month: "long", year: "numeric" });
    all.push({ id: iso(from).slice(0, 7), name, from, to: Math.min(to, month(ago - 1)) });
  }
  return all;
}

/** @param {View} view */
export function chosenPeriod(view) {
  const all = periods(view);
  return all.find(({ id }) => id === view.route.query.period) ?? all[0];
}

/** @param {View} view */
export const periodPicker = (view) =>
  picker(
    "Period",
    "period",
    chosenPeriod(view).id,
    periods(view).map(({ id, name }) => [id, name]),
  );

/** @param {View} view @param {string} [tenant] */
export function usage(view, tenant) {
  const { from, to } = chosenPeriod(view);
  const query = { tenant, from: iso(from), to: iso(to) };
  const button = h(
    "button",
    { onclick: () => download(view.fabric.name, query) },
    icon("download"),
    "Download CSV",
  );
  return card("Usage", h("div.actions", {}, periodPicker(view), button), later(usageTable(view, query)));
}

/** @typedef {{tenant?: string, from: string, to: string}} UsageQuery */

/** @param {View} view @param {UsageQuery} query */
async function usageTable({ readSlowly }, query) {
  const { items } = await readSlowly.all("usage", { ...query, at: null });
  if (!items.length)
    return empty("info", "No usage in this period", "GPU-hours add up while a tenant holds GPUs or ports.");
  const sums = /** @type {const} */ (["gpuHours", "unhealthyGpuHours", "leakedGpuHours", "unusedGpuHours"]);
  const titles = ["GPU-hours", "Of them unhealthy", "Leaked", "Unused"].map(numeric);
  /** @param {Api["UsageView"]} row */
  const cells = (row) => [
    ...(query.tenant ? [] : [link("tenants", row.tenant)]),
    row.model ?? muted("Unknown model"),
    ...sums.map((name) => (row[name] ? hours(row[name]) : muted("0"))),
  ];
  const total = hours(sum(items, (row) => row.gpuHours));
  return [
    h("p.lead", {}, h("b", {}, total), " GPU-hours ", muted(`since ${time(query.from).slice(0, 16)} UTC`)),
    longTable(
      "usage",
      [...(query.tenant ? [] : ["Tenant"]), "Model", ...titles],
      items.toSorted((a, b) => b.gpuHours - a.gpuHours),
      cells,
    ),
  ];
}

/** Saves the ledger's own CSV, unchanged. @param {string} fabric @param {UsageQuery} query */
async function download(fabric, query) {
  try {
    const response = await request(address(["fabrics", fabric, "usage"], { ...query, format: "csv" }));
    const anchor = document.createElement("a");
    anchor.href = URL.createObjectURL(await response.blob());
    const name = ["usage", fabric, query.tenant, query.from.slice(0, 10), query.to.slice(0, 10)];
    anchor.download = `${name.filter(Boolean).join("_")}.csv`;
    anchor.click();
    setTimeout(() => URL.revokeObjectURL(anchor.href), 60_000);
  } catch (error) {
    const dialog = openDialog();
    dialog.show("Download", failure(error), h("footer", {}, h("button", { onclick: dialog.close }, "Close")));
  }
}
