/** One allocation, current or ended. */

import { h } from "../dom.js";
import { time } from "../format.js";
import { byServer } from "../parts/holds.js";
import { badge, card, chips, facts, heading, link, longTable } from "../parts/layout.js";
import { withQuery } from "../route.js";

/** @param {View} view @param {string} id */
export async function allocationPage({ read }, id) {
  const { tenant, holds, labels, membership, adoptedFrom, createdAt, expiresAt, endedAt } = await read.one(
    "allocations",
    id,
  );
  const moment = (/** @type {string} */ at) => h("a", { href: withQuery({ at }) }, `${time(at)} UTC`);
  return [
    heading(
      ["Allocation", badge(endedAt ? { name: "Ended", tone: "plain" } : { name: "Current", tone: "good" })],
      h("code", {}, id),
    ),
    h(
      "div.card",
      {},
      facts({
        Tenant: link("tenants", tenant),
        Granted: moment(createdAt),
        Expires: expiresAt && `${time(expiresAt)} UTC`,
        Ended: endedAt && moment(endedAt),
        Membership: membership,
        "Adopted from": adoptedFrom,
        Labels: Object.keys(labels).length > 0 && chips(labels),
      }),
    ),
    card(
      endedAt ? "All that it was granted" : "Holds",
      null,
      longTable(
        "rows",
        ["Server", "What"],
        byServer(holds),
        ({ server, what }) => [link("servers", server), what],
        50,
      ),
    ),
  ];
}
