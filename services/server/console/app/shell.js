/** What surrounds every page: navigation, search and the time control. */

import { h, withFields } from "./dom.js";
import { showShortcuts } from "./keys.js";
import { icon } from "./parts/icons.js";
import { select } from "./parts/layout.js";
import { timeBar, timeButton } from "./parts/time-control.js";
import { addressOf, currentRoute, to } from "./route.js";
import { signOut } from "./session.js";
import { isDark, toggleTheme } from "./theme.js";

/**
 * @typedef {object} Status
 * @property {Api["Caller"]} caller
 * @property {Api["FabricView"][]} fabrics
 * @property {string} position the head of the log
 * @property {number} now
 * @property {boolean} connected
 */

/** @param {Status} status @param {string} place @param {Content} content */
export function shell(status, place, content) {
  const route = currentRoute();
  const fabric = status.fabrics.find(({ name }) => name === route.fabric);
  const hasFabrics = status.fabrics.length > 0;
  document.title = [route.name, route.section, route.fabric, "gpuledger"].filter(Boolean).join(" · ");

  return h(
    "div.shell",
    { key: "shell" },
    h("button.skip", { onclick: focusPage }, "Skip to the content"),
    h(
      "aside.sidebar",
      {},
      brand(),
      hasFabrics && fabricPicker(status),
      hasFabrics && navigation(status.caller),
      account(status.caller),
    ),
    h(
      "div.column",
      {},
      h(
        "header.top",
        {},
        h("div.topbar", {}, hasFabrics && searchBox(), connection(status), fabric && timeButton(status.now)),
        fabric && timeBar(Date.parse(fabric.createdAt), status.now),
        !status.connected &&
          h(
            "p.offline",
            { role: "alert" },
            "The ledger does not answer, so this page may be out of date. Retrying…",
          ),
      ),
      h("main", { tabindex: -1 }, h("div.page", { key: place }, content)),
    ),
  );
}

export const focusPage = () => document.querySelector("main")?.focus({ preventScroll: true });

export const brand = () =>
  h("div.brand", {}, h("img", { src: "console/icon.svg", alt: "", width: 26, height: 26 }), "gpuledger");

/** @param {Status} status */
function fabricPicker({ fabrics }) {
  const route = currentRoute();
  const section = ["fleet", "tenants", "findings"].includes(route.section) ? route.section : "";
  const go = (/** @type {string} */ fabric) =>
    (location.hash = addressOf({ fabric, section, name: "", query: { at: route.query.at } }));
  const options = fabrics.map(({ name }) => [name, name]);
  return h("label.fabric", {}, h("span", {}, "Fabric"), select("Fabric", route.fabric, options, go));
}

/** @param {Api["Caller"]} caller */
function navigation({ tenant }) {
  const { section } = currentRoute();
  /** @param {"overview" | "fleet" | "tenants" | "findings"} id @param {string} name @param {string[]} sections */
  const item = (id, name, ...sections) =>
    h(
      "a",
      { id: `go-${id}`, href: to(sections[0]), "aria-current": sections.includes(section) ? "page" : null },
      icon(id),
      name,
    );
  return h(
    "nav",
    { "aria-label": "Sections" },
    tenant ? item("overview", "Holdings", "", "tenants", "allocations") : item("overview", "Overview", ""),
    item("fleet", "Fleet map", "fleet", "servers", "gpus", "ports"),
    !tenant && item("tenants", "Tenants", "tenants", "allocations"),
    item("findings", "Findings", "findings"),
  );
}

/** @param {Api["Caller"]} caller */
function account({ name, role }) {
  /** @param {Parameters<typeof icon>[0]} id @param {string} title @param {() => void} onclick */
  const tool = (id, title, onclick) =>
    h("button.quiet", { id, title, "aria-label": title, onclick }, icon(id));
  return h(
    "div.account",
    {},
    h("div.who", {}, h("b", { title: name }, name), h("span", {}, `${role} token`)),
    tool("shortcuts", "Keyboard shortcuts", showShortcuts),
    isDark() ? tool("light", "Light theme", toggleTheme) : tool("dark", "Dark theme", toggleTheme),
    tool("leave", "Sign out", signOut),
  );
}

function searchBox() {
  const onsubmit = withFields(({ q }) => {
    if (!q.trim()) return;
    location.hash = to("search", "", { q: q.trim() });
    focusPage();
  });
  const label = "Search by server, tenant, GPU UUID or port GUID";
  return h(
    "form.search-box",
    { role: "search", onsubmit },
    icon("search"),
    h("input", {
      id: "search",
      name: "q",
      placeholder: label,
      "aria-label": label,
      value: currentRoute().query.q,
      maxlength: 253,
      autocomplete: "off",
      spellcheck: "false",
    }),
    h("kbd", { "aria-hidden": true }, "/"),
  );
}

/** @param {Status} status */
function connection({ connected }) {
  const [tone, words] = !connected
    ? ["bad", "Offline"]
    : currentRoute().query.at
      ? ["warn", "Past"]
      : ["good", "Live"];
  return h(`span.connection.${tone}`, { role: "status" }, words);
}
