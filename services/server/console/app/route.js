/** Addresses: `#/FABRIC/SECTION/NAME?at=TIME&…`. All that a page shows is in its address, and never a token. */

import { queryString } from "./api.js";

/** @typedef {{fabric: string, section: string, name: string, query: Record<string, string | undefined>}} Route */

/** @returns {Route} */
export function currentRoute() {
  const [path, ...query] = location.hash.slice(2).split("?");
  const [fabric = "", section = "", name = ""] = path.split("/").map(decode);
  return { fabric, section, name, query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/** A mistyped escape stays as it is, and then names nothing. @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/** @param {Omit<Route, "query"> & {query: Query}} route */
export function addressOf({ fabric, section, name, query }) {
  return `#/${[fabric, section, name].filter(Boolean).map(encodeURIComponent).join("/")}${queryString(query)}`;
}

/**
 * Another page of the same fabric, at the same moment.
 * @param {string} section
 * @param {Query} query
 */
export function to(section, name = "", query = {}) {
  const route = currentRoute();
  return addressOf({ fabric: route.fabric, section, name, query: { at: route.query.at, ...query } });
}

/** This page with other parameters, from the start of its list. @param {Query} changes */
export function withQuery(changes) {
  const route = currentRoute();
  return addressOf({ ...route, query: { ...route.query, cursor: null, ...changes } });
}

/** Changes this page's parameters without a step in the tab's history. @param {Query} changes */
export const adjust = (changes) => location.replace(withQuery(changes));
