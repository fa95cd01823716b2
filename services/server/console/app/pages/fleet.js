/** The fleet map's page: its controls and its legend. */

import { h } from "../dom.js";
import { byName, count, number, sum } from "../format.js";
import { Looks, TENANT_COLOURS } from "../map/looks.js";
import { fleetMap } from "../map/map.js";
import { swatch } from "../map/paint.js";
import { filterBox, heading, mentions, picker, segments } from "../parts/layout.js";
import { commands, empty } from "../parts/states.js";
import { withQuery } from "../route.js";
import { PLANES, spelled } from "../words.js";

/** A cell's size in pixels, with its gap. */
const SIZES = new Map([
  ["large", 14],
  ["medium", 9],
  ["small", 4],
]);

/** @param {View} view */
export async function fleetPage({ caller, fabric, read, route }) {
  const { items } = await read.all("servers");
  if (!items.length) {
    const ownOnly = h(
      "div.card",
      {},
      empty("fleet", "You hold nothing", "The map shows the servers on which you hold something."),
    );
    return [heading("Fleet map", "A cell for each GPU"), caller.tenant ? ownOnly : noServers(fabric)];
  }

  const { filter = "", state, tenant, colour = "tenant" } = route.query;
  const plane = fabric.planes.find((plane) => plane === route.query.plane);
  const gpus = sum(items, (server) => server.gpus);
  const size = route.query.size ?? (gpus <= 5000 ? "large" : gpus <= 25_000 ? "medium" : "small");
  const labels = [...new Set(items.flatMap((server) => Object.keys(server.labels)))].sort(byName);
  const group = route.query.group ?? (labels.includes("nvlinkDomain") ? "label:nvlinkDomain" : "model");
  const servers = filter
    ? items.filter(({ name, models, tenants, labels }) =>
        mentions(filter, [name, ...models, ...tenants, ...Object.values(labels)]),
      )
    : items;
  const looks = new Looks({ plane, byTenant: colour === "tenant", state, tenant });

  const planes = fabric.planes.map((plane) => [plane, PLANES[plane]]);
  const groupings = labels.map((key) => [`label:${key}`, `By ${key}`]);
  const sizes = [...SIZES.keys()].map((size) => [size, `${spelled(size)} cells`]);
  return [
    heading(
      "Fleet map",
      `${count(gpus, "GPU")} in ${count(items.length, "server")}${filter && `, ${number(servers.length)} shown`}`,
      fabric.planes.length > 1 && segments("Plane", "plane", plane ?? "", [["", "All planes"], ...planes]),
      segments("Colour", "colour", colour, [
        ["tenant", "By tenant"],
        ["state", "By state"],
      ]),
    ),
    h(
      "section.card",
      { "aria-label": "Map" },
      h(
        "header",
        {},
        filterBox("Filter servers"),
        h(
          "div.actions",
          {},
          picker("Grouping", "group", group, [["model", "By model"], ...groupings, ["none", "Ungrouped"]]),
          picker("Cell size", "size", size, sizes),
        ),
      ),
      legend(looks, servers),
      servers.length
        ? fleetMap({ groups: grouped(servers, group), looks, pitch: SIZES.get(size) ?? 9 })
        : empty("search", "No server matches", "The filter looks at names, models, labels and tenants."),
    ),
  ];
}

/** @param {Api["ServerView"][]} servers @param {string} by @returns {import("../map/layout.js").Group[]} */
function grouped(servers, by) {
  const key = by.replace(/^label:/, "");
  /** @param {Api["ServerView"]} server */
  function titleOf({ models, labels }) {
    if (by === "none") return "All servers";
    if (by === "model") return models.join(" + ");
    return Object.hasOwn(labels, key) ? labels[key] : "";
  }
  /** @type {Map<string, Api["ServerView"][]>} */
  const groups = new Map();
  for (const server of servers)
    if (!groups.get(titleOf(server))?.push(server)) groups.set(titleOf(server), [server]);
  return [...groups]
    .sort(([a], [b]) => Number(!a) - Number(!b) || byName(a, b))
    .map(([title, servers]) => ({
      title: title || `No ${key}`,
      servers: servers.sort((a, b) => byName(a.name, b.name)),
    }));
}

/** Each entry also picks out its cells. @param {Looks} looks @param {Api["ServerView"][]} servers */
function legend(looks, servers) {
  const { states, tenants } = looks.tally(servers);
  const chosen = looks.options;
  /** @param {"state" | "tenant"} parameter @param {import("../map/looks.js").Tally} tally */
  function entry(parameter, { value, name, look, gpus }) {
    const current = chosen[parameter] === value;
    const href = withQuery({ state: null, tenant: null, [parameter]: current ? null : value });
    return h(
      "a",
      { href, "aria-current": current },
      swatch(look),
      h("span.clipped", {}, name),
      h("b", {}, number(gpus)),
    );
  }
  const listed = tenants.filter(
    ({ value }, index) => value === chosen.tenant || (chosen.byTenant && index < TENANT_COLOURS),
  );
  const others = tenants.map(({ value }) => [value, value]).sort(([a], [b]) => byName(a, b));
  return h(
    "div.legend",
    { role: "group", "aria-label": "Legend" },
    h(
      "div",
      {},
      states.map((tally) => entry("state", tally)),
      (chosen.state || chosen.tenant) &&
        h("a.clear", { href: withQuery({ state: null, tenant: null }) }, "Show all"),
    ),
    listed.length > 0 &&
      h(
        "div",
        {},
        listed.map((tally) => entry("tenant", tally)),
        chosen.byTenant &&
          tenants.length > TENANT_COLOURS &&
          picker("Tenant", "tenant", chosen.tenant ?? "", [
            ["", `All ${number(tenants.length)} tenants`],
            ...others,
          ]),
      ),
  );
}

/** @param {Api["FabricView"]} fabric */
export const noServers = ({ name }) =>
  h(
    "div.card",
    {},
    empty(
      "fleet",
      "No servers yet",
      "Import them from a spreadsheet with the columns server, gpus and model, or from any other source.",
      commands(`gpuledger sync --fabric ${name} --from csv fleet.csv`),
    ),
  );
