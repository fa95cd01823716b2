/** One GPU or its port: where it is now, and its history wherever it was. */

import { h } from "../dom.js";
import { history } from "../parts/history.js";
import { card, heading, link } from "../parts/layout.js";
import { gpuTable } from "./server.js";

/** @param {View} view @param {string} uuid */
export async function gpuPage(view, uuid) {
  const [gpu] = (await view.read.page("devices", { uuid })).items;
  return page(view, "GPU", { uuid }, gpu);
}

/** @param {View} view @param {string} guid */
export async function portPage(view, guid) {
  const [port] = (await view.read.page("ports", { guid })).items;
  const devices = port ? (await view.read.all("devices", { server: port.server })).items : [];
  return page(
    view,
    "Port",
    { guid },
    devices.find(({ name }) => name === port.device),
  );
}

/**
 * @param {View} view
 * @param {string} noun
 * @param {{uuid?: string, guid?: string}} identity
 * @param {Api["DeviceView"]} [gpu]
 */
async function page(view, noun, identity, gpu) {
  const name = h("code", {}, identity.uuid ?? identity.guid);
  if (!gpu) return [heading(noun, [name, " is in no server at this moment."]), history(view, identity)];
  const ports = await view.read.all("ports", { server: gpu.server });
  return [
    heading(
      [`${noun} ${gpu.gpuId ?? gpu.name} of`, link("servers", gpu.server)],
      [name, gpu.model && ` · ${gpu.model}`],
    ),
    card("State", null, gpuTable(view, [gpu], ports.items)),
    history(view, identity, gpu.server),
  ];
}
