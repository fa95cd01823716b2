/** The pieces that pages are built from. */

import { h, withValue } from "../dom.js";
import { duration, number, percent, time } from "../format.js";
import { adjust, currentRoute, to, withQuery } from "../route.js";
import { STATES } from "../words.js";
import { icon } from "./icons.js";

/** @param {Content} title @param {Content} subtitle @param {Content[]} tools */
export const heading = (title, subtitle, ...tools) =>
  h("div.heading", {}, h("div", {}, h("h1", {}, title), h("p", {}, subtitle)), h("div.actions", {}, tools));

/** @param {string} title @param {Content} tools @param {Content[]} content */
export const card = (title, tools, ...content) =>
  h("section.card", { "aria-label": title }, h("header", {}, h("h2", {}, title), tools), content);

/** @param {{name: string, tone: import("../words.js").Tone, meaning?: string}} term */
export const badge = ({ name, tone, meaning }) =>
  h(`span.badge.${tone}`, { title: meaning }, icon(tone), name);

/** @param {Api["UnitState"]} state */
export const stateMark = (state) => h("span.state", {}, h(`i.swatch.${state}`), STATES[state]);

/** @param {string} section @param {string} name @param {Content} text */
export const link = (section, name, text = name) => h("a", { href: to(section, name) }, text);

/** An id begins with the position that created it, which tells it from all others. @param {string} id */
export const allocationLink = (id) => link("allocations", id, h("code", { title: id }, id.slice(0, 13)));

/** @param {Content[]} items @param {Content} separator */
export const joined = (items, separator = ", ") => items.map((item, index) => [index > 0 && separator, item]);

/** @param {Content[]} content */
export const muted = (...content) => h("span.muted", {}, content);

/** A number, with zero and "unknown" stepping back. @param {number | null | undefined} value */
export const figure = (value) => (value ? number(value) : muted(value ?? "–"));

/** @param {string} moment @param {number} now */
export const ago = (moment, now) =>
  h("time", { datetime: moment, title: `${time(moment)} UTC` }, `${duration(now - Date.parse(moment))} ago`);

/** @param {Record<string, string>} labels */
export const chips = (labels) =>
  h(
    "span.chips",
    {},
    Object.entries(labels).map(([key, value]) => h("span.chip", {}, muted(key), " ", value)),
  );

/** @param {number} part @param {number} whole */
export const meter = (part, whole) =>
  h(
    "span.meter",
    { "aria-hidden": true },
    h("i", { style: { width: percent(Math.min(part, whole), whole) } }),
  );

/** Named values. Those that are empty are left out. @param {Record<string, Content>} values */
export const facts = (values) =>
  h(
    "dl.facts",
    {},
    Object.entries(values).map(
      ([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value)),
    ),
  );

/** @typedef {{title: string, numeric?: boolean}} Column */

/** @param {string} title @returns {Column} */
export const numeric = (title) => ({ title, numeric: true });

/** @param {(string | Column)[]} titles @param {Content[][]} rows */
export function table(titles, rows) {
  const columns = titles.map((title) => (typeof title === "string" ? { title } : title));
  /** @param {string} name @param {Content[]} cells */
  const row = (name, cells) =>
    h(
      "tr",
      {},
      cells.map((cell, index) => h(name, { class: columns[index].numeric && "numeric" }, cell)),
    );
  const head = row(
    "th",
    columns.map(({ title }) => title),
  );
  const body = rows.map((cells) => row("td", cells));
  return h("div.table", { tabindex: 0 }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/**
 * A table that grows on request, by a parameter of the address.
 * @template T
 * @param {string} parameter
 * @param {(string | Column)[]} titles
 * @param {T[]} items
 * @param {(item: T) => Content[]} cells
 */
export function longTable(parameter, titles, items, cells, first = 10) {
  const shown = rowsShown(parameter, first);
  const rest = items.length - shown;
  return [
    table(titles, items.slice(0, shown).map(cells)),
    rest > 0 && more(parameter, shown, `${number(rest)} more`),
  ];
}

/** @param {string} parameter @param {number} first */
export const rowsShown = (parameter, first) =>
  Math.max(first, parseInt(currentRoute().query[parameter] ?? "") || 0);

/** @param {string} parameter @param {number} shown @param {string} note */
export const more = (parameter, shown, note = "") =>
  h(
    "footer",
    {},
    h("button", { onclick: () => adjust({ [parameter]: shown + 100 }) }, "Show more"),
    muted(note),
  );

/** @typedef {string[][]} Options the value and the name of each */

/**
 * A choice among a few, kept in a parameter of the address.
 * @param {string} label
 * @param {string} parameter
 * @param {string} chosen
 * @param {Options} options
 */
export const segments = (label, parameter, chosen, options) =>
  h(
    "div.segments",
    { role: "group", "aria-label": label },
    options.map(([value, name]) =>
      h("a", { href: withQuery({ [parameter]: value }), "aria-current": value === chosen }, name),
    ),
  );

/** The same, among many. @type {typeof segments} */
export const picker = (label, parameter, chosen, options) =>
  select(label, chosen, options, (value) => adjust({ [parameter]: value }));

/** @param {string} label @param {string} chosen @param {Options} options @param {(value: string) => void} choose */
export const select = (label, chosen, options, choose) =>
  h(
    "select",
    // A browser remembers the choice by its place in the list, so another list needs another element.
    { key: options.join(), "aria-label": label, value: chosen, onchange: withValue(choose) },
    options.map(([value, name]) => h("option", { value }, name)),
  );

/** A box whose text is kept in the address. @param {string} label */
export function filterBox(label) {
  const text = currentRoute().query.filter ?? "";
  const oninput = withValue((filter) => adjust({ filter }));
  /** While it has focus, it is ahead of the address. @param {HTMLElement} input */
  const manage = (input) => input !== document.activeElement && Reflect.set(input, "value", text);
  return h("input", { type: "search", placeholder: label, "aria-label": label, oninput, manage });
}

/** @param {string} wanted @param {(string | null | undefined)[]} texts */
export const mentions = (wanted, texts) =>
  texts.some((text) => text?.toLowerCase().includes(wanted.toLowerCase()));
