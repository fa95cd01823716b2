/** The console on a ledger that starts empty. Each test builds on those before it. */

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  api,
  assertAccessible,
  assertSound,
  command,
  inBrowser,
  open,
  region,
  search,
  sees,
  titled,
  token,
  url,
} from "./browser.js";

/** @param {number[]} gpuIds the ports that the source shows for `bolt` */
const report = (gpuIds) =>
  command("sync", {
    source: "ufm",
    sees: ["ufmAllocatedPorts"],
    tenants: [{ name: "bolt", holds: [{ server: "hgx-02", plane: "infiniband", gpuIds }] }],
  });

test(
  "a wrong token is refused, the right one signs in, and signing out forgets it",
  inBrowser(async (tab) => {
    await tab.goto(url);
    await tab.getByLabel("Token").fill("wrong");
    await tab.keyboard.press("Enter");
    await sees(tab, "That token was refused");
    await assertAccessible(tab);
    await tab.getByLabel("Token").fill(token);
    await tab.keyboard.press("Enter");
    await sees(tab, "There is no fabric yet");
    await tab.getByRole("button", { name: "Sign out" }).click();
    await titled(tab, "Sign in");
    assert.equal(await tab.evaluate(() => sessionStorage.length + localStorage.length), 0);
  }),
);

test(
  "an open page follows the ledger, and keeps what is being typed",
  inBrowser(async (tab) => {
    await open(tab, "");
    await sees(tab, "There is no fabric yet");
    await command("createFabric", { planes: ["compute", "infiniband"], graceSeconds: 0 });
    for (const advice of ["No servers yet", "No tenants yet", "Nothing to compare yet"])
      await sees(tab, advice);

    await tab.getByRole("search").getByRole("textbox").click();
    await tab.keyboard.type("hgx");
    await command("sync", {
      source: "cmdb",
      servers: ["hgx-01", "hgx-02"].map((name) => ({ name, gpus: 8 })),
    });
    for (const tenant of ["acme", "bolt"]) await command("createTenant", { tenant });
    await command("allocate", { tenant: "acme", servers: ["hgx-01"], gpuIds: [1, 2, 3] });
    await tab.getByRole("link", { name: /^Held 3 / }).waitFor();
    await tab.keyboard.type("-01\n");
    await titled(tab, "hgx-01");
  }),
);

test(
  "a lost connection is shown, and the page catches up afterwards",
  inBrowser(async (tab) => {
    await open(tab, "east");
    await tab.getByRole("link", { name: /^Held 3 / }).waitFor();
    await tab.context().setOffline(true);
    await sees(tab, "may be out of date");
    await command("allocate", { tenant: "acme", servers: ["hgx-01"], gpuIds: [4] });
    await tab.context().setOffline(false);
    await tab.getByRole("link", { name: /^Held 4 / }).waitFor();
    await tab.getByText("may be out of date").waitFor({ state: "detached" });
  }),
);

test(
  "a bad address says what is wrong",
  inBrowser(async (tab) => {
    await open(tab, "east/constructor");
    await sees(tab, "no page at this address");
    const faults = {
      west: "no fabric named west",
      "east?at=yesterday": "is no time",
      "east/servers/%E0": "no such server",
    };
    for (const [path, words] of Object.entries(faults)) {
      await tab.goto(`${url}/#/${path}`);
      await sees(tab, words);
    }
  }),
);

test(
  "a finding that changed after its preview is not repaired",
  inBrowser(async (tab) => {
    await report([1]);
    await open(tab, "east/findings");
    await tab.getByRole("button", { name: "Adopt" }).click();
    await sees(tab.getByRole("dialog"), "GPU 1 on InfiniBand");
    await report([1, 2]);
    await tab.getByRole("button", { name: "Confirm adopt" }).click();
    await sees(tab, "The finding has changed");
    assert.equal((await api("fabrics/east/tenants/bolt")).counters.ufmAllocatedPorts, 0);
  }),
);

test(
  "a reader cannot repair, a tenant sees only itself, and a revoked token is signed out",
  inBrowser(async (tab) => {
    await open(tab, "east/findings", (await api("tokens", { name: "wall", role: "reader" })).secret);
    await sees(tab, "bolt: 2 InfiniBand ports");
    assert.equal(await tab.getByRole("article").getByRole("button").count(), 0);

    await command("allocate", { tenant: "bolt", servers: ["hgx-01"], gpuIds: [8] });
    const { secret } = await api("tokens", {
      name: "portal",
      role: "tenant",
      fabric: "east",
      tenant: "acme",
    });
    await open(tab, "east", secret);
    for (const [path, title] of [
      ["", "acme"],
      ["fleet", "Fleet map"],
      ["findings", "Findings"],
      ["servers/hgx-01", "hgx-01"],
    ]) {
      await tab.goto(`${url}/#/east/${path}`);
      await titled(tab, title);
      await assertSound(tab);
      assert.doesNotMatch(await tab.content(), /bolt/);
    }
    await region(tab, "GPUs").getByRole("row", { name: "4 Held acme" }).waitFor();
    await api("tokens/portal", undefined, "DELETE");
    await sees(tab, "That token was refused");

    await tab.goto(`${url}/#token=${(await api("tokens", { name: "feed", role: "source" })).secret}`);
    await sees(tab, "only sync");
  }),
);

test(
  "a repair whose answer is lost is recorded once",
  inBrowser(async (tab) => {
    const before = (await api("fabrics/east/tenants/bolt")).counters.ufmAllocatedPorts;
    await open(tab, "east/findings?kind=leak");
    await tab.getByRole("button", { name: "Adopt" }).click();
    await sees(tab, "this will be recorded");
    await tab.route("**/v1/commands", (route) => route.fetch().then(() => route.abort()), { times: 1 });
    await tab.getByRole("button", { name: "Confirm adopt" }).click();
    await sees(tab, "No answer came");
    await tab.getByRole("button", { name: "Confirm adopt" }).click();
    await sees(tab, "Recorded at position");
    assert.equal((await api("fabrics/east/tenants/bolt")).counters.ufmAllocatedPorts, before + 2);
  }),
);

test(
  "names with markup stay text, on every page and through every link",
  inBrowser(async (tab) => {
    const markup = (/** @type {string} */ name) => `<u id=${name}>"'&amp;?a=%41#`;
    const [tenant, server, uuid, source, text] = ["tenant", "server", "uuid", "source", "text"].map(markup);
    const devices = [1, 2].map((gpuId) => ({ gpuId, uuid: uuid + gpuId, model: text }));
    await command("sync", { source, servers: [{ name: server, labels: { [text]: text }, devices }] });
    await command("createTenant", { tenant, description: text });
    await command("allocate", {
      tenant,
      servers: [server],
      gpuIds: [1],
      labels: { [text]: text },
      reason: text,
    });
    const holds = [{ server, plane: "compute", gpuIds: [1, 2], ref: text }];
    await command("sync", {
      source,
      sees: ["gpusAllocated"],
      covers: [server],
      tenants: [{ name: tenant, holds }],
    });

    /** @param {string[]} texts */
    async function shows(...texts) {
      for (const text of texts) await sees(tab, text);
      await assertSound(tab);
      assert.equal(await tab.locator("u").count(), 0);
    }
    await open(tab, "east");
    await shows(tenant, source);
    await region(tab, "Largest tenants").getByText(tenant).click();
    await titled(tab, tenant);
    await shows(text, server, source);
    await region(tab, "Allocations").getByText(server).click();
    await titled(tab, server);
    await shows(uuid, text);
    await search(tab, `${uuid}1`);
    await titled(tab, "GPU 1 of");
    await shows(uuid, tenant);
    await tab.goto(`${url}/#/east/fleet`);
    await tab.getByRole("application").hover({ position: { x: 5, y: 27 } });
    await shows(`${server} · GPU 1`);
    await tab.goto(`${url}/#/east/findings?kind=leak`);
    await tab.getByRole("button", { name: "Reclaim" }).click();
    await shows("this will be recorded", text);
  }),
);

test(
  "a retired server is still found, with its history",
  inBrowser(async (tab) => {
    await command("retire", { servers: ["hgx-02"], force: true });
    await open(tab, "east");
    await search(tab, "hgx-02");
    await sees(region(tab, "History"), "Server retired");
  }),
);
