/** What a tenant held over time: its holds at the end of a period, and its events undone one by one. */

import { orNull } from "../api.js";
import { h } from "../dom.js";
import { iso, number, sum } from "../format.js";
import { MOST_ITEMS } from "../reader.js";
import { PLANES } from "../words.js";
import { stepChart } from "./chart.js";
import { card } from "./layout.js";
import { empty, later } from "./states.js";
import { chosenPeriod, periodPicker } from "./usage.js";

/** @param {View} view @param {Api["TenantView"]} tenant */
export const holdings = (view, tenant) =>
  card("Holdings over time", periodPicker(view), later(chart(view, tenant)));

/** @param {View} view @param {Api["TenantView"]} tenant */
async function chart(view, { name: tenant }) {
  const { read, now, fabric } = view;
  const { from, to } = chosenPeriod(view);
  const isOver = to < now;
  const held = await read.all("allocations", isOver ? { tenant, at: iso(to) } : { tenant }).catch(orNull);
  // Read second, the events reach at least as far as the holds. Those beyond are left out.
  const events = await read.events({
    tenant,
    from: iso(from),
    to: isOver || read.at ? iso(to + 1) : null,
    limit: MOST_ITEMS,
  });
  const changes = events.items.filter((event) => held && event.seq <= held.seq);
  const holds = held?.items.flatMap((allocation) => allocation.holds) ?? [];
  const start = events.next
    ? Date.parse(events.items[events.items.length - 1].at)
    : Math.max(from, Date.parse(fabric.createdAt));

  /** @param {string} name @param {(hold: Api["Hold"]) => number} size */
  function series(name, size) {
    let value = sum(holds, size);
    const steps = [];
    for (const event of changes) {
      if (event.type !== "allocated" && event.type !== "assigned" && event.type !== "released") continue;
      steps.push({ at: Date.parse(event.at), value });
      value += sum(event.holds, size) * (event.type === "released" ? 1 : -1);
    }
    return { name, steps: [{ at: start, value }, ...steps.reverse()] };
  }
  const lines = [
    ...fabric.planes.map((plane) =>
      series(plane === "compute" ? "GPUs" : `${PLANES[plane]} ports`, (hold) =>
        hold.plane === plane ? (hold.gpuIds?.length ?? 0) + (hold.absentGpus?.length ?? 0) : 0,
      ),
    ),
    series("Shares of devices", (hold) => (hold.device ? 1 : 0)),
  ].filter(({ steps }) => steps.some(({ value }) => value > 0));
  if (!lines.length) return empty("overview", "Nothing was held in this period");
  return [
    stepChart(lines, start, Math.min(to, now)),
    events.next &&
      h(
        "footer.muted",
        {},
        `The chart goes back ${number(MOST_ITEMS)} events, which is less than the period.`,
      ),
  ];
}
