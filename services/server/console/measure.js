/**
 * Times the fleet map at 100,000 GPUs. It creates the fabric `east`, so give it an empty ledger:
 * `CONSOLE_LINK='URL/#token=TOKEN' node measure.js`
 */

import { test } from "node:test";
import { api, command, inBrowser, open, url } from "./tests/browser.js";

const [SERVERS, TENANTS] = [12_500, 1000];
const nameOf = (/** @type {number} */ index) => `hgx-${String(index).padStart(5, "0")}`;

await command("createFabric", { planes: ["compute", "infiniband", "nvlink"] });
const servers = Array.from({ length: SERVERS }, (_, index) => ({
  name: nameOf(index),
  gpus: 8,
  model: "NVIDIA H100 80GB HBM3",
  labels: { nvlinkDomain: `nvl${index >> 5}`, rack: `r${index >> 2}` },
}));
await command("sync", { source: "cmdb", servers });
const grants = Array.from({ length: TENANTS }, (_, index) => {
  const own = { fabric: "east", tenant: `tenant-${index}` };
  const servers = Array.from({ length: 10 }, (_, offset) => nameOf(index * 12 + offset));
  return [
    { type: "createTenant", ...own },
    { type: "allocate", ...own, servers },
  ];
});
await api("commands", grants.flat());

test(
  "the fleet map at 100,000 GPUs",
  inBrowser(async (tab) => {
    const devtools = await tab.context().newCDPSession(tab);
    await devtools.send("Performance.enable", { timeDomain: "threadTicks" });
    const busy = async () =>
      (await devtools.send("Performance.getMetrics")).metrics.find(({ name }) => name === "TaskDuration")
        ?.value ?? NaN;
    const painted = () =>
      tab.evaluate(async () => {
        for (let frames = 0; frames < 3; frames++) await new Promise(requestAnimationFrame);
      });

    /** @param {string} name @param {() => Promise<unknown>} step */
    async function time(name, step) {
      const [busyBefore, began] = [await busy(), performance.now()];
      await step();
      await painted();
      const waited = performance.now() - began;
      console.log(
        `${name}: ${Math.round(1000 * ((await busy()) - busyBefore))} ms of the page's CPU, ${Math.round(waited)} ms in all`,
      );
    }
    // A hidden tab asks for no refresh, so none falls into a step.
    await open(tab, "east");
    await tab.evaluate(() => Object.defineProperty(document, "hidden", { value: true }));
    await time("open", () =>
      tab.goto(`${url}/#/east/fleet`).then(() => tab.locator("fleet-map canvas").first().waitFor()),
    );
    for (const query of ["colour=state", "plane=nvlink", "group=label:rack", "filter=hgx-01", "size=large"]) {
      await time(query, () => tab.goto(`${url}/#/east/fleet?${query}`));
    }
    await time("scroll a screen", () => tab.evaluate(() => scrollBy(0, innerHeight)));
    await time("point", () => tab.mouse.move(600, 500));
  }),
);
