/** One server: its devices, who holds each on each plane, and its history. */

import { orNull } from "../api.js";
import { h } from "../dom.js";
import { amounts, count } from "../format.js";
import { history } from "../parts/history.js";
import {
  badge,
  card,
  chips,
  facts,
  heading,
  joined,
  link,
  longTable,
  muted,
  stateMark,
} from "../parts/layout.js";
import { PLANES, WITHHOLDINGS } from "../words.js";

/** @param {View} view @param {string} name */
export async function serverPage(view, name) {
  const server = await view.read.one("servers", name).catch(orNull);
  if (!server) {
    return [
      heading(name, "There is no such server at this moment. It may have been retired."),
      history(view, { server: name }, name),
    ];
  }
  const filter = { server: server.name };
  const [devices, ports] = await Promise.all([
    view.read.all("devices", filter),
    view.read.all("ports", filter),
  ]);
  const gpus = devices.items.filter(({ kind }) => kind === "gpu");
  const others = devices.items.filter(({ kind }) => kind !== "gpu");
  return [
    heading(
      [server.name, health(server)],
      [`${count(server.gpus, "GPU")}, ${server.freeGpus} free`, ...server.models].join(" · "),
    ),
    h(
      "div.card",
      {},
      facts({
        [server.dedicatedTo ? "Dedicated to" : "Tenants"]: server.tenants.length
          ? joined(server.tenants.map((tenant) => link("tenants", tenant)))
          : muted("None"),
        Labels: Object.keys(server.labels).length > 0 && chips(server.labels),
        Resources: amounts(server.resources),
        Traits: server.traits.join(", "),
        Aliases: server.aliases.join(", "),
      }),
    ),
    gpus.length > 0 && card("GPUs", null, gpuTable(view, gpus, ports.items)),
    history(view, filter, server.name),
    others.length > 0 &&
      card(
        "Other devices",
        null,
        longTable(
          "devices",
          ["Device", "Kind", "Below", "State", "Holder", "Resources"],
          others,
          (device) => [
            h("b", {}, device.name),
            device.kind,
            device.parent ?? muted("–"),
            condition(device),
            holder(device),
            amounts(device.resources),
          ],
        ),
      ),
  ];
}

/** @param {{healthy: boolean, quarantined: boolean}} hardware */
const health = ({ healthy, quarantined }) => [
  !healthy && badge({ name: "Unhealthy", tone: "bad" }),
  quarantined && badge({ name: "Quarantined", tone: "warn" }),
];

/** Its state, what that state hides, and why it is withheld. @param {Api["DeviceView"]} device */
function condition({ state, healthy, absent, quarantined, withheldBy }) {
  return [
    h(
      "div.chips",
      {},
      stateMark(state),
      health({
        healthy: healthy || state === "unhealthy",
        quarantined: quarantined && state !== "quarantined",
      }),
      absent && state !== "absent" && badge({ name: "Absent", tone: "bad" }),
    ),
    withheldBy.map(({ source, cause, finding }) => {
      const why = `${source} ${WITHHOLDINGS[cause]}`;
      return h("div.muted", {}, finding ? link("findings", finding, why) : why);
    }),
  ];
}

/** @param {Api["DeviceView"] | Api["PortView"]} unit */
function holder(unit) {
  if (unit.tenant) return link("tenants", unit.tenant);
  const shares = "shares" in unit ? unit.shares : [];
  if (!shares.length) return muted("–");
  return shares.map(({ tenant, resources }) =>
    h("div", {}, link("tenants", tenant), " ", muted(amounts(resources))),
  );
}

/** @param {View} view @param {Api["DeviceView"][]} gpus @param {Api["PortView"][]} ports */
export function gpuTable({ fabric }, gpus, ports) {
  const planes = fabric.planes.filter((plane) => plane !== "compute");
  /** @param {Api["DeviceView"]} gpu @param {Api["Plane"]} plane */
  function port(gpu, plane) {
    const port = ports.find((port) => port.device === gpu.name && port.plane === plane);
    return port ? holder(port) : muted("–");
  }
  return longTable(
    "gpus",
    ["Slot", "State", "Holder", ...planes.map((plane) => PLANES[plane]), "UUID and port GUID"],
    gpus,
    (gpu) => [
      h("b", { title: gpu.name }, gpu.gpuId ?? gpu.name),
      condition(gpu),
      holder(gpu),
      ...planes.map((plane) => port(gpu, plane)),
      [
        h("div.nowrap", {}, gpu.uuid ? link("gpus", gpu.uuid, h("code", {}, gpu.uuid)) : muted("–")),
        gpu.portGuid && link("ports", gpu.portGuid, h("code.muted", {}, gpu.portGuid)),
      ],
    ],
    32,
  );
}
