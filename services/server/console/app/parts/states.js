/** What stands in for content: while it loads, when there is none, and when it failed. */

import { Refusal } from "../api.js";
import { h, render } from "../dom.js";
import { currentRoute, withQuery } from "../route.js";
import { icon } from "./icons.js";

export const loading = () => h("div.loading", { role: "status" }, "Loading…");

/**
 * @param {Parameters<typeof icon>[0]} symbol
 * @param {string} title
 * @param {Content[]} advice
 */
export const empty = (symbol, title, ...advice) =>
  h(
    "div.empty",
    { class: symbol },
    icon(symbol),
    h("b", {}, title),
    advice.map((line) => (typeof line === "string" ? h("p", {}, line) : line)),
  );

/** Commands to paste into a terminal. @param {string[]} lines */
export const commands = (...lines) => h("pre", { tabindex: 0 }, lines.join("\n"));

export const refresh = () => dispatchEvent(new Event("refresh"));

/** @param {unknown} error */
export function failure(error) {
  if (!(error instanceof Refusal)) reportError(error);
  const missing = error instanceof Refusal && error.code.endsWith("NOT_FOUND");
  const past = Boolean(currentRoute().query.at);
  const title = missing ? (past ? "Not found at that moment" : "Not found") : "This could not be loaded";
  return empty(
    missing ? "search" : "bad",
    title,
    h("p", { role: "alert" }, error instanceof Error ? error.message : String(error)),
    h(
      "div.actions",
      {},
      !missing && h("button", { onclick: refresh }, "Try again"),
      past && h("a.button", { href: withQuery({ at: null }) }, "Show the present"),
      missing && !past && h("a.button", { href: "#/" }, "Go to the start"),
    ),
  );
}

/** @type {WeakMap<Element, Promise<Content>>} */
const awaited = new WeakMap();

/**
 * A part that does not hold up its page. It keeps its last content until the next has arrived.
 * @param {Promise<Content>} arriving
 */
export function later(arriving) {
  const content = arriving.catch(failure);
  /** @param {HTMLElement} element */
  const manage = async (element) => {
    if (awaited.get(element) === content) return;
    if (!awaited.has(element)) render(element, loading());
    awaited.set(element, content);
    const arrived = await content;
    if (awaited.get(element) === content) render(element, arrived);
  };
  return h("div", { key: "later", manage });
}
