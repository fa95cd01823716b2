/** Chromium, and the ledger that `CONSOLE_LINK` names. `tests/console.rs` starts that ledger and runs these files. */

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after } from "node:test";
import axe from "axe-core";
import { chromium } from "playwright-core";

/** @typedef {import("playwright-core").Page} Tab */

/** Generous, since tests share a few cores. */
const DEADLINE_MS = 120_000;

export const link = process.env.CONSOLE_LINK ?? assert.fail("set CONSOLE_LINK to URL/#token=TOKEN");
export const [url, token] = link.split("/#token=");

const onPath = (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, "chromium"));
const browser = await chromium.launch({
  executablePath:
    process.env.CHROMIUM ?? onPath.find(existsSync) ?? assert.fail("install chromium, or set CHROMIUM"),
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking"],
});
after(() => browser.close());

/**
 * A test in a browser profile of its own. It fails on any error that the page logs, which includes whatever
 * the content security policy blocked.
 * @param {(tab: Tab) => Promise<unknown>} steps
 * @param {import("playwright-core").BrowserContextOptions} options
 */
export const inBrowser =
  (steps, options = {}) =>
  async () => {
    // Far from UTC, so that a time shown in the wrong zone fails.
    const context = await browser.newContext({
      viewport: { width: 1360, height: 860 },
      timezoneId: "Asia/Tokyo",
      ...options,
    });
    context.setDefaultTimeout(DEADLINE_MS);
    /** @type {string[]} */
    const errors = [];
    context.on("weberror", (error) => errors.push(String(error.error().stack)));
    context.on("console", (message) => {
      // The browser logs each refusal of the API, also those that the page asked for and handles.
      const refusal = message.text().startsWith("Failed to load") && message.location().url.includes("/v1/");
      if (message.type() === "error" && !refusal) errors.push(message.text());
    });
    const tab = await context.newPage();
    try {
      await steps(tab);
      assert.deepEqual(errors, []);
    } catch (error) {
      console.error(tab.url(), errors, (await tab.locator("html").innerText()).slice(0, 3000));
      throw error;
    } finally {
      await context.close();
    }
  };

/** Signs in by link, and opens a page. @param {Tab} tab @param {string} path */
export async function open(tab, path, secret = token) {
  await tab.goto(`${url}/#token=${secret}`);
  await tab.getByRole("heading", { level: 1 }).waitFor();
  await tab.goto(`${url}/#/${path}`);
}

/** Waits for a text. @param {Tab | import("playwright-core").Locator} where @param {string | RegExp} text */
export const sees = (where, text) => where.getByText(text).first().waitFor();

/** Waits for a page. @param {Tab} tab @param {string} name */
export const titled = (tab, name) => tab.getByRole("heading", { level: 1, name }).waitFor();

/** @param {Tab} tab @param {string} name */
export const region = (tab, name) => tab.getByRole("region", { name, exact: true });

/** @param {Tab} tab @param {string} text */
export async function search(tab, text) {
  await tab.getByRole("search").getByRole("textbox").fill(text);
  await tab.keyboard.press("Enter");
}

/** Waits until every part has loaded, and checks that none failed or made the page too wide. @param {Tab} tab */
export async function assertSound(tab) {
  await tab.waitForFunction(() => !document.querySelector(".loading, .waiting"));
  assert.deepEqual(await tab.locator(".empty.bad").allInnerTexts(), []);
  const overflow = await tab.evaluate(() => document.documentElement.scrollWidth - innerWidth);
  assert.ok(overflow <= 0, `${tab.url()} is ${overflow} pixels too wide`);
}

/** Checks contrast, names and roles against WCAG 2.1 AA. @param {Tab} tab */
export async function assertAccessible(tab) {
  // A page that is still fading in has less contrast.
  await tab.waitForFunction(() => document.getAnimations().length === 0);
  await tab.evaluate(axe.source);
  /** @type {axe.AxeResults} */
  const { violations } = await tab.evaluate(
    `axe.run({preload: false, runOnly: ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"]})`,
  );
  const faults = violations.flatMap(({ id, nodes }) =>
    nodes.slice(0, 3).map((node) => `${id}: ${node.html} ${node.failureSummary}`),
  );
  assert.deepEqual(faults, [], tab.url());
}

/** Calls the API as the admin. @param {string} path @param {unknown} [body] */
export async function api(path, body, method = body ? "POST" : "GET") {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`${url}/v1/${path}`, { method, headers, body: JSON.stringify(body) });
  const text = await response.text();
  assert.ok(response.ok, text);
  return response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : text;
}

/** @param {string} type @param {object} fields */
export const command = (type, fields) => api("commands", { type, fabric: "east", ...fields });
