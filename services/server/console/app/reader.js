/** Reads that remember their answers, so that a page can be drawn again at no cost. A refresh makes a new one. */

import { address, request } from "./api.js";

/** The API's largest page. */
export const MOST_ITEMS = 10_000;

/**
 * @typedef {object} Lists
 * @property {Api["AllocationView"]} allocations
 * @property {Api["DeviceView"]} devices
 * @property {Api["FindingView"]} findings
 * @property {Api["PortView"]} ports
 * @property {Api["ServerView"]} servers
 * @property {Api["SourceView"]} sources
 * @property {Api["TenantView"]} tenants
 * @property {Api["UsageView"]} usage
 */

export class Reader {
  /** @type {Map<string, Promise<any>>} */
  #answers = new Map();
  created = performance.now();

  /**
   * @param {string} fabric
   * @param {string} [at] a past moment
   */
  constructor(fabric, at) {
    this.fabric = fabric;
    this.at = at;
  }

  /** @returns {Promise<Page<Api["FabricView"]>>} */
  fabrics() {
    return this.#get(["fabrics"], { at: this.at, limit: MOST_ITEMS });
  }

  /**
   * @template {keyof Lists} L
   * @param {L} list
   * @param {string} name
   * @returns {Promise<Lists[L]>}
   */
  one(list, name) {
    return this.#get(["fabrics", this.fabric, list, name], { at: this.at });
  }

  /**
   * @template {keyof Lists} L
   * @param {L} list
   * @param {Query} query
   * @returns {Promise<Page<Lists[L]>>}
   */
  page(list, query = {}) {
    return this.#get(["fabrics", this.fabric, list], { at: this.at, ...query });
  }

  /**
   * Every page of a list, as one.
   * @template {keyof Lists} L
   * @param {L} list
   * @param {Query} query
   * @returns {Promise<Page<Lists[L]>>}
   */
  async all(list, query = {}) {
    const page = await this.page(list, { ...query, limit: MOST_ITEMS });
    if (!page.next) return page;
    const rest = await this.all(list, { ...query, cursor: page.next });
    return { ...page, items: page.items.concat(rest.items), next: null };
  }

  /**
   * Up to `limit` events, newest first.
   * @param {Query & {limit: number}} query
   * @returns {Promise<Page<Api["EventView"]>>}
   */
  async events(query) {
    /** @type {Page<Api["EventView"]>} */
    const page = await this.#get(["events"], { fabric: this.fabric, order: "newest", ...query });
    // A filtered page may end early.
    if (!page.next || page.items.length >= query.limit) return page;
    const rest = await this.events({ ...query, cursor: page.next, limit: query.limit - page.items.length });
    return { ...rest, items: page.items.concat(rest.items) };
  }

  /** Waits for the reads that have begun, and for those that follow from them. */
  async settled() {
    for (const answer of this.#answers.values()) {
      await answer.catch(() => {});
      await new Promise((resume) => setTimeout(resume));
    }
  }

  /** @param {string[]} path @param {Query} query */
  #get(path, query) {
    const url = address(path, query);
    const answer = this.#answers.get(url) ?? request(url).then((response) => response.json());
    this.#answers.set(url, answer);
    return answer;
  }
}
