/** One finding: as a line, or with its evidence and repairs. */

import { h } from "../dom.js";
import { count, hours, number } from "../format.js";
import { to } from "../route.js";
import { FINDINGS, measureName, PLANES, REPAIRS } from "../words.js";
import { units } from "./holds.js";
import { ago, allocationLink, badge, facts, joined, link, longTable, muted } from "./layout.js";
import { repair } from "./repair.js";

/** @param {Api["FindingView"]} finding */
const kindBadge = ({ kind, state }) =>
  badge(state === "open" ? FINDINGS[kind] : { name: `${FINDINGS[kind].name}, pending`, tone: "info" });

/** @param {Api["FindingView"]} finding */
function headline({ tenant, counter, size, source }) {
  return tenant && counter ? `${tenant}: ${number(size)} ${measureName(counter)}` : (source ?? "");
}

/** @param {Api["FindingView"][]} findings @param {number} now */
export const findingLines = (findings, now) =>
  h(
    "div.lines",
    {},
    findings.map((finding) =>
      h(
        "a",
        { href: finding.id ? to("findings", finding.id) : to("findings", "", { tenant: finding.tenant }) },
        kindBadge(finding),
        h("span.grow", {}, h("b", {}, headline(finding)), h("span.muted", {}, comparison(finding))),
        muted(ago(finding.since, now)),
      ),
    ),
  );

/** @param {Api["FindingView"]} finding */
function comparison({ kind, ledger, observed, source }) {
  if (ledger == null || observed == null || !source) return FINDINGS[kind].meaning;
  return `The ledger gives ${number(ledger)}, ${source} shows ${number(observed)}`;
}

/** @param {View} view @param {Api["FindingView"]} finding @param {number} rows of evidence, at first */
export function findingCard(view, finding, rows) {
  const { id, kind, state, tenant, source, ledger, observed, since, gpuHours, reclaim } = finding;
  const { holds = [], suspects = [], holders = [] } = finding;
  const key = id ?? [kind, source, tenant, finding.counter].join("/");
  return h(
    "article.card.finding",
    { key },
    h(
      "header",
      {},
      h("h2", {}, kindBadge(finding), id ? link("findings", id, headline(finding)) : headline(finding)),
      h("div.actions", {}, repairs(view, finding)),
    ),
    h(
      "div.body",
      {},
      h(
        "p.muted",
        {},
        state === "open"
          ? FINDINGS[kind].meaning
          : "A lagging source would explain this difference. It becomes an alarm only if it outlasts the grace.",
      ),
      facts({
        Ledger: ledger != null && h("b", {}, number(ledger)),
        Observed: observed != null && h("b", {}, number(observed)),
        Source: source,
        Tenant: tenant && link("tenants", tenant),
        "Given to": holders.length > 0 && joined(holders.map((holder) => link("tenants", holder))),
        "First seen": ago(since, view.now),
        "GPU-hours in dispute": gpuHours ? hours(gpuHours) : null,
      }),
      reclaim &&
        h(
          "p.note.info",
          {},
          "Reclaim requested ",
          ago(reclaim.requestedAt, view.now),
          ". Waiting for a report that shows the release.",
        ),
      suspects.length > 0 &&
        h(
          "p.note.info",
          {},
          `The source gives only a total, so the latest releases, on ${count(suspects.length, "server")}, are withheld for it.`,
        ),
    ),
    holds.length + suspects.length > 0 && evidence([...holds, ...suspects], rows),
  );
}

/** Only for those who may command, and only in the present. @param {View} view @param {Api["FindingView"]} finding */
function repairs({ caller, read, fabric }, finding) {
  if (read.at || (caller.role !== "admin" && caller.role !== "operator")) return null;
  return finding.actions?.map((action, index) => {
    const { name, effect } = REPAIRS[action];
    const onclick = () => repair(fabric.name, finding, action);
    return h(
      "button",
      { key: action, class: index === 0 && action !== "dismiss" && "primary", title: effect, onclick },
      `${name}…`,
    );
  });
}

/** @param {Api["DisputedHold"][]} holds @param {number} rows */
const evidence = (holds, rows) =>
  longTable(
    "evidence",
    ["Server", "Plane", "Units", "Shown through", "Allocation"],
    holds,
    (hold) => [
      link("servers", hold.server),
      PLANES[hold.plane],
      units(hold),
      hold.refs?.join(", ") ?? muted("–"),
      [
        joined(hold.allocations?.map(allocationLink) ?? []),
        hold.releasedFrom && h("div", {}, muted("released from "), allocationLink(hold.releasedFrom)),
      ],
    ],
    rows,
  );
