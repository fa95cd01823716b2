/** How each GPU looks on the map. Every state has a shape of its own, and a tenant has a mark. */

import { colour } from "../theme.js";
import { entries, STATES } from "../words.js";

/** The states of the map: the API's, with `held` told apart. */
const NAMES = {
  ...STATES,
  shared: "Shared",
  elsewhere: "Held on another plane",
  faulty: "Held and unhealthy",
  confined: "Held and quarantined",
};
/** The held states that have another state's colour, and are picked with it. @type {Record<string, string>} */
const ALSO = { faulty: "unhealthy", confined: "quarantined" };
export const TENANT_COLOURS = 12;

/**
 * @typedef {keyof typeof NAMES} CellState
 * @typedef {{state: CellState, colour: string, mark: string, dimmed: boolean}} Look
 * @typedef {{value: string, name: string, look: Look, gpus: number}} Tally
 * @typedef {{plane?: Api["Plane"], byTenant: boolean, state?: string, tenant?: string}} Options
 */

/** @type {Map<string, string>} */
const tenantColours = new Map();

/**
 * A tenant keeps its colour while the tab is open. The legend asks first, so the largest differ from each other.
 * @param {string} tenant
 */
function colourOf(tenant) {
  const name = tenantColours.get(tenant) ?? `tenant-${tenantColours.size % TENANT_COLOURS}`;
  tenantColours.set(tenant, name);
  return name;
}

/** @type {Map<string, string>} */
const tenantMarks = new Map();
/** @type {Set<string>} */
const takenMarks = new Set();

/**
 * The number that ends a name, else its initial; if another tenant has that, the first pair of letters that is free.
 * @param {string} tenant
 */
function markOf(tenant) {
  const known = tenantMarks.get(tenant);
  if (known !== undefined) return known;
  const [first = "", ...rest] = tenant;
  const initial = first.toUpperCase();
  const number = /\d{1,3}$/.exec(tenant)?.[0];
  const choices = [
    ...(number ? [number, initial + number] : []),
    initial,
    ...rest.map((next) => initial + next),
  ];
  const mark = choices.find((mark) => !takenMarks.has(mark)) ?? initial;
  tenantMarks.set(tenant, mark);
  takenMarks.add(mark);
  return mark;
}

export class Looks {
  /** @type {Map<string, Map<CellState, Look>>} */
  #known = new Map();
  /** @type {Map<string, string>} */
  #colours = new Map();

  /** @param {Options} options */
  constructor(options) {
    this.options = options;
  }

  /** @param {Api["SlotView"]} slot @returns {CellState} */
  stateOf({ state, planes, faulty, quarantined }) {
    const { plane } = this.options;
    if (state !== "held") return state;
    if (plane && !(planes ?? ["compute"]).includes(plane)) return "elsewhere";
    if (faulty || quarantined) return faulty ? "faulty" : "confined";
    return planes ? "held" : "shared";
  }

  /** @param {Api["SlotView"]} slot */
  describe(slot) {
    return NAMES[this.stateOf(slot)];
  }

  /** The same object for all cells that look alike. @param {Api["SlotView"]} slot */
  of(slot) {
    const [state, tenant] = [this.stateOf(slot), slot.tenant ?? ""];
    const known = this.#known.get(tenant) ?? new Map();
    let look = known.get(state);
    if (!look) {
      look = { ...this.#look(state, tenant), dimmed: !this.#isChosen(state, tenant) };
      this.#known.set(tenant, known.set(state, look));
    }
    return /** @type {Look} */ (look);
  }

  /**
   * How many cells each state and each tenant has.
   * @param {Api["ServerView"][]} servers
   * @returns {{states: Tally[], tenants: Tally[]}}
   */
  tally(servers) {
    /** @type {[Map<string, number>, Map<string, number>]} */
    const [states, tenants] = [new Map(), new Map()];
    for (const slot of servers.flatMap((server) => server.slots)) {
      const state = this.stateOf(slot);
      states.set(state, (states.get(state) ?? 0) + 1);
      if (slot.tenant && state !== "elsewhere") tenants.set(slot.tenant, (tenants.get(slot.tenant) ?? 0) + 1);
    }
    return {
      states: entries(NAMES)
        .filter(([state]) => states.has(state))
        .map(([value, name]) => ({ value, name, look: this.#look(value, ""), gpus: states.get(value) ?? 0 })),
      tenants: [...tenants]
        .sort(([, a], [, b]) => b - a)
        .map(([name, gpus]) => ({ value: name, name, look: this.#look("held", name), gpus })),
    };
  }

  /** One of the style sheet's colours. @param {string} name */
  colour(name) {
    const value = this.#colours.get(name) ?? colour(name);
    this.#colours.set(name, value);
    return value;
  }

  /** @param {CellState} state @param {string} tenant */
  #isChosen(state, tenant) {
    const chosen = this.options;
    const isState =
      state === chosen.state || (state in ALSO && (chosen.state === ALSO[state] || chosen.state === "held"));
    return (!chosen.state || isState) && (!chosen.tenant || chosen.tenant === tenant);
  }

  /** @param {CellState} state @param {string} tenant @returns {Look} */
  #look(state, tenant) {
    const { byTenant } = this.options;
    const held = state === "held" || state === "shared" || state === "elsewhere";
    const holder = !byTenant ? "held" : tenant ? colourOf(tenant) : "anyone";
    const mark = byTenant && state === "held" ? markOf(tenant) : "";
    return { state, colour: this.colour(held ? holder : (ALSO[state] ?? state)), mark, dimmed: false };
  }
}
