/** Where the two books differ. */

import { orNull } from "../api.js";
import { h } from "../dom.js";
import { findingCard } from "../parts/finding.js";
import { heading, link, picker, segments } from "../parts/layout.js";
import { empty } from "../parts/states.js";
import { to, withQuery } from "../route.js";
import { entries, FINDINGS } from "../words.js";
import { nothingFound } from "./overview.js";

/** @param {View} view */
export async function findingsPage(view) {
  const { state = "", kind = "", tenant, cursor } = view.route.query;
  const [page, sources] = await Promise.all([
    view.read.page("findings", { state, kind, tenant, cursor, limit: 20 }),
    view.read.all("sources"),
  ]);
  const filtered = kind || tenant || cursor || state === "pending";
  const none = filtered
    ? empty("search", "No finding matches", h("a.button", { href: to("findings") }, "Show all"))
    : nothingFound(sources.items);
  return [
    heading(
      "Findings",
      tenant
        ? ["Of ", link("tenants", tenant), ", worst first"]
        : "Where a source disagrees with the ledger, worst first",
      segments("State", "state", state, [
        ["", "All"],
        ["open", "Open"],
        ["pending", "Pending"],
      ]),
      picker("Kind", "kind", kind, [
        ["", "Every kind"],
        ...entries(FINDINGS).map(([kind, { name }]) => [kind, name]),
      ]),
    ),
    page.items.length ? page.items.map((finding) => findingCard(view, finding, 4)) : h("div.card", {}, none),
    h(
      "div.actions",
      {},
      cursor && h("a.button", { href: withQuery({}) }, "Back to the worst"),
      page.next &&
        h("a.button", { href: withQuery({ cursor: page.next }), onclick: () => scrollTo(0, 0) }, "Next page"),
    ),
  ];
}

/** @param {View} view @param {string} id */
export async function findingPage(view, id) {
  const finding = await view.read.one("findings", id).catch(orNull);
  const closed = empty(
    "plain",
    "This finding is not open",
    "It has been settled or dismissed, or was yet to open at the moment shown.",
    h("a.button", { href: to("findings") }, "All findings"),
  );
  return [
    heading("Finding", [h("code", {}, id), finding && ` · revision ${finding.revision}`]),
    finding ? findingCard(view, finding, 50) : h("div.card", {}, closed),
  ];
}
