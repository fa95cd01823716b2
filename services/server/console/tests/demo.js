/** The console on `gpuledger demo`: a fleet with five weeks of history and two leaks. */

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import {
  api,
  assertAccessible,
  assertSound,
  inBrowser,
  link,
  open,
  region,
  search,
  sees,
  titled,
  token,
  url,
} from "./browser.js";

const DAY = 86_400_000;
const [gpu] = (await api("fabrics/east/devices?tenant=borealis&limit=1")).items;
const [leak] = (await api("fabrics/east/findings?tenant=ember&kind=leak")).items;

/** Each page, and its title. */
const PAGES = Object.entries({
  east: "Overview",
  "east/fleet": "Fleet map",
  "east/tenants": "Tenants",
  "east/tenants/ember": "ember",
  "east/findings": "Findings",
  [`east/servers/${gpu.server}`]: gpu.server,
  [`east/findings/${leak.id}`]: "Finding",
  [`east/gpus/${gpu.uuid}`]: "GPU",
  [`east/allocations/${gpu.allocation}`]: "Allocation",
  "east/search?q=a100-00": "Search",
});

/** @type {[string, import("playwright-core").BrowserContextOptions][]} */
const SCREENS = [
  ["a light laptop", { colorScheme: "light" }],
  ["a dark phone", { colorScheme: "dark", viewport: { width: 390, height: 800 } }],
];
for (const [screen, options] of SCREENS) {
  test(
    `every page loads, fits and is accessible on ${screen}`,
    inBrowser(async (tab) => {
      await open(tab, "");
      for (const [path, title] of PAGES) {
        await tab.goto(`${url}/#/${path}`);
        await titled(tab, title);
        await assertSound(tab);
        await assertAccessible(tab);
      }
    }, options),
  );
}

test(
  "the demo's link signs in, and leaves no token in the address",
  inBrowser(async (tab) => {
    await tab.goto(link);
    await titled(tab, "Overview");
    assert.equal(tab.url(), `${url}/#/east`);
    assert.ok(!(await tab.content()).includes(token));

    const fabric = await api("fabrics/east");
    for (const state of ["held", "free", "withheld", "unhealthy"]) {
      const gpus = fabric[`${state}Gpus`].toLocaleString("en");
      await tab.getByRole("link", { name: new RegExp(`^${state} ${gpus} `, "i") }).waitFor();
    }
    await sees(region(tab, "Open findings"), "acme: 8 InfiniBand ports");
    await sees(region(tab, "Sources").getByRole("row", { name: "fabric-manager" }), /\d+ s ago/);
  }),
);

test(
  "the map is painted, and its legend follows the plane",
  inBrowser(async (tab) => {
    await open(tab, "east/fleet?colour=state");
    const { withheldGpus } = await api("fabrics/east");
    await tab.getByRole("link", { name: `Withheld ${withheldGpus}` }).waitFor();
    const picture = () =>
      tab
        .locator("fleet-map canvas")
        .first()
        .evaluate((canvas) => /** @type {HTMLCanvasElement} */ (canvas).toDataURL());
    const byState = await picture();
    await tab.getByRole("link", { name: "By tenant" }).click();
    await tab.getByRole("link", { name: /^borealis/ }).waitFor();
    assert.notEqual(await picture(), byState);

    // A share comes with no port.
    await tab.getByRole("link", { name: /^Shared/ }).waitFor();
    await tab.getByRole("link", { name: "InfiniBand" }).click();
    await tab.getByRole("link", { name: /^Held on another plane/ }).waitFor();

    await tab.getByLabel("Filter servers").pressSequentially(gpu.server);
    await sees(tab, "1 shown");
    const position = { x: 5, y: 27 };
    await tab.getByRole("application").hover({ position });
    await sees(tab.locator(".tip"), "borealis");
    await tab.getByRole("application").click({ position });
    await titled(tab, gpu.server);
  }),
);

test(
  "a tenant shows every counter in both books, and the chart agrees with the past",
  inBrowser(async (tab) => {
    await open(tab, "east/tenants/ember");
    const { counters } = await api("fabrics/east/tenants/ember");
    for (const [counter, value] of Object.entries(counters)) {
      const row = region(tab, "Counters")
        .getByRole("row")
        .filter({ has: tab.getByTitle(counter, { exact: true }) })
        .first();
      assert.equal(await row.getByRole("cell").nth(1).innerText(), String(value));
    }
    await sees(region(tab, "Counters"), `${leak.size} more`);

    const plot = tab.locator(".plot");
    for (const x of [60, 400, 800]) {
      await plot.hover({ position: { x, y: 50 } });
      const [, gpus, moment] =
        (await tab.locator(".chart-legend").innerText()).match(/GPUs\s+(\d+)[^]*\n(.*) UTC/) ?? [];
      const then = await api(`fabrics/east/tenants/ember?at=${moment.replace(" ", "T")}Z`);
      assert.equal(Number(gpus), then.counters.gpusAllocated, moment);
    }
  }),
);

test(
  "usage downloads as the ledger's own CSV",
  inBrowser(async (tab) => {
    const to = new Date(Date.now() - DAY).toISOString();
    await open(tab, `east/tenants/ember?at=${to}&period=7d`);
    const downloading = tab.waitForEvent("download");
    await tab.getByRole("button", { name: "Download CSV" }).click();
    const download = await downloading;
    assert.match(download.suggestedFilename(), /^usage_east_ember_.*\.csv$/);
    const from = new Date(Date.parse(to) - 7 * DAY).toISOString();
    const csv = await readFile(await download.path(), "utf8");
    assert.equal(csv, await api(`fabrics/east/usage?tenant=ember&from=${from}&to=${to}&format=csv`));
    assert.match(csv, /ember.*GB200/);
  }),
);

test(
  "a server, a UUID and a GUID each lead to their history",
  inBrowser(async (tab) => {
    await open(tab, "east");
    const searches = [
      [gpu.server, "servers"],
      [gpu.uuid, "gpus"],
      [gpu.portGuid.slice(2).toUpperCase(), "ports"],
      [gpu.uuid.slice(4), "gpus"],
    ];
    for (const [text, section] of searches) {
      await search(tab, text);
      await tab.waitForURL(new RegExp(`/east/${section}/`));
      await region(tab, "History")
        .getByRole("row", { name: /Allocated borealis/ })
        .first()
        .waitFor();
    }
    await search(tab, gpu.allocation.slice(0, 13));
    await tab.waitForURL(new RegExp(`/east/allocations/${gpu.allocation}`));
    await search(tab, "l40s");
    await sees(tab, "16 results");
    await search(tab, "no/such,thing");
    await sees(tab, "Nothing found");
  }),
);

test(
  "the time control shows a past moment, in a link that a new tab opens",
  inBrowser(async (tab) => {
    await open(tab, "east");
    await tab.getByRole("button", { name: "Go back in time" }).click();
    const moment = `${new Date(Date.now() - 30 * DAY).toISOString().slice(0, 17)}30`;
    await tab.getByLabel("As of").fill(moment);
    const then = await api(`fabrics/east?at=${moment}Z`);
    const held = { name: new RegExp(`^Held ${then.heldGpus.toLocaleString("en")} `) };
    await tab.getByRole("link", held).waitFor();
    await sees(tab, "No open findings");

    const other = await tab.context().newPage();
    await other.goto(tab.url());
    await other.getByRole("link", held).waitFor();
    await other.close();

    await tab.getByRole("link", { name: "Findings", exact: true }).click();
    await titled(tab, "Findings");
    // Which differences are pending depends on the hour of the day.
    await tab.getByRole("link", { name: "Open", exact: true }).click();
    await sees(tab, "No open findings");
    await tab.getByRole("slider").press("End");
    await sees(tab, "ember: ");
    assert.equal(await tab.getByRole("button", { name: "Reclaim" }).count(), 0);
    await tab.getByRole("button", { name: "Back to live" }).click();
    await tab.getByRole("button", { name: "Reclaim" }).first().waitFor();

    await tab.goto(`${url}/#/east?at=2001-01-01T00:00:00Z`);
    await sees(tab, "Not found at that moment");
  }),
);

test(
  "the keyboard alone reaches the map, a server, search and the theme",
  inBrowser(async (tab) => {
    await open(tab, "east");
    await tab.keyboard.press("2");
    await titled(tab, "Fleet map");
    const focused = () => tab.evaluate(() => document.activeElement?.localName);
    for (let presses = 0; (await focused()) !== "fleet-map"; presses++) {
      assert.ok(presses < 60, "Tab reaches the map");
      await tab.keyboard.press("Tab");
    }
    await sees(tab, "gb200-001 · GPU 1");
    for (const key of ["ArrowRight", "ArrowRight", "ArrowDown"]) await tab.keyboard.press(key);
    await sees(tab, "gb200-002 · GPU 3");
    await tab.keyboard.press("Enter");
    await titled(tab, "gb200-002");

    await tab.keyboard.press("/");
    await tab.keyboard.type("h100-004\n");
    await titled(tab, "h100-004");
    await tab.keyboard.press("?");
    await sees(tab.getByRole("dialog"), "Keyboard shortcuts");
    await tab.keyboard.press("Escape");
    await tab.getByRole("button", { name: "Dark theme" }).press("Enter");
    await tab.reload();
    await tab.getByRole("button", { name: "Light theme" }).waitFor();
  }),
);

test(
  "a repair is previewed, recorded only when confirmed, and then closes its finding",
  inBrowser(async (tab) => {
    await open(tab, `east/findings/${leak.id}`);
    await tab.getByRole("row", { name: leak.holds[0].server }).waitFor();
    const dialog = tab.getByRole("dialog");
    await tab.getByRole("button", { name: "Adopt" }).click();
    await sees(dialog, "Allocated for ember");
    await assertAccessible(tab);
    await dialog.getByRole("button", { name: "Cancel" }).click();
    assert.equal((await api(`fabrics/east/findings/${leak.id}`)).revision, leak.revision);

    await tab.getByRole("button", { name: "Reclaim" }).click();
    await sees(dialog, "Reclaim requested");
    assert.equal((await api(`fabrics/east/findings/${leak.id}`)).reclaim, null);
    await dialog.getByLabel("Reason").fill("ticket 4711");
    await dialog.getByRole("button", { name: "Confirm reclaim" }).click();
    await sees(dialog, "Recorded at position");
    await dialog.getByRole("button", { name: "Close" }).click();
    await sees(tab, "This finding is not open");
    await search(tab, leak.holds[0].server);
    await region(tab, "History")
      .getByRole("row", { name: /Reclaim requested.*ticket 4711/ })
      .waitFor();
  }),
);
