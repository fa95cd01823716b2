/**
 * The map itself. It is a column of canvases, of which only those near the window are painted, so its cost
 * follows the size of the window and not that of the fleet.
 */

import { h, render } from "../dom.js";
import { to } from "../route.js";
import { PLANES } from "../words.js";
import { cellOf, cellSize, layOut, nearestCell } from "./layout.js";
import { paintBand } from "./paint.js";

/**
 * @typedef {{groups: import("./layout.js").Group[], looks: import("./looks.js").Looks, pitch: number}} Scene
 * @typedef {{tile: import("./layout.js").Tile, slot: number}} Cell
 */

const BAND_HEIGHT = 256;
const STEPS = new Map([
  ["ArrowLeft", [-1, 0]],
  ["ArrowRight", [1, 0]],
  ["ArrowUp", [0, -1]],
  ["ArrowDown", [0, 1]],
]);

/** @param {Scene} scene */
export const fleetMap = (scene) =>
  h("fleet-map", {
    tabindex: 0,
    role: "application",
    "aria-label": "Fleet map. The arrow keys move from GPU to GPU, and Enter opens its server.",
    manage: (element) => /** @type {FleetMap} */ (element).show(scene),
  });

class FleetMap extends HTMLElement {
  /** @type {Scene | undefined} */
  #scene;
  /** @type {import("./layout.js").Layout} */
  #layout = { tiles: [], titles: [], height: 0 };
  #width = 0;
  /** @type {Cell | null} */
  #chosen = null;
  #bands = document.createElement("div");
  #cursor = document.createElement("div");
  /** @type {Set<Element>} */
  #visible = new Set();
  #resizes = new ResizeObserver(() => this.clientWidth !== this.#width && this.#arrange());
  #sightings = new IntersectionObserver((changes) => changes.forEach((change) => this.#sighted(change)), {
    rootMargin: `${BAND_HEIGHT}px`,
  });

  connectedCallback() {
    this.append(this.#bands, this.#cursor);
    this.#cursor.ariaLive = "polite";
    this.#resizes.observe(this);
    this.onmousemove = (/** @type {MouseEvent} */ event) => this.#point(event);
    this.onmouseleave = this.onblur = () => this.#choose(null);
    this.onfocus = () =>
      this.matches(":focus-visible") && this.#choose({ tile: this.#layout.tiles[0], slot: 0 });
    this.onkeydown = (/** @type {KeyboardEvent} */ event) => this.#press(event);
    this.onclick = (/** @type {MouseEvent} */ event) => {
      this.#point(event);
      this.#open();
    };
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
    this.#sightings.disconnect();
  }

  /** @param {Scene} scene */
  show(scene) {
    if (scene === this.#scene) return;
    this.#scene = scene;
    this.#arrange();
  }

  #arrange() {
    if (!this.#scene) return;
    this.#width = this.clientWidth;
    const { height, tiles } = (this.#layout = layOut(this.#scene.groups, this.#width, this.#scene.pitch));
    const bands = Array.from({ length: Math.ceil(height / BAND_HEIGHT) }, (_, index) =>
      h("canvas", {
        "data-top": index * BAND_HEIGHT,
        style: {
          width: `${this.#width}px`,
          height: `${Math.min(BAND_HEIGHT, height - index * BAND_HEIGHT)}px`,
        },
        manage: (canvas) =>
          this.#visible.has(canvas) ? this.#paint(canvas) : this.#sightings.observe(canvas),
      }),
    );
    render(this.#bands, bands);
    const chosen = this.#chosen;
    const tile = chosen && tiles.find(({ server }) => server.name === chosen.tile.server.name);
    this.#choose(tile ? { tile, slot: chosen.slot } : null);
  }

  /** @param {IntersectionObserverEntry} change */
  #sighted({ target, isIntersecting }) {
    const canvas = /** @type {HTMLCanvasElement} */ (target);
    if (isIntersecting) {
      this.#visible.add(canvas);
      this.#paint(canvas);
    } else {
      this.#visible.delete(canvas);
      // This gives its memory back.
      canvas.width = 0;
    }
  }

  /** @param {HTMLElement} canvas */
  #paint(canvas) {
    const band = {
      x: 0,
      y: Number(canvas.dataset.top),
      width: this.#width,
      height: parseInt(canvas.style.height),
    };
    if (this.#scene) paintBand(/** @type {HTMLCanvasElement} */ (canvas), band, this.#layout, this.#scene);
  }

  /** @param {MouseEvent} event */
  #point({ clientX, clientY }) {
    const { left, top } = this.getBoundingClientRect();
    const cell = nearestCell(
      this.#layout.tiles,
      { x: clientX - left, y: clientY - top },
      this.#scene?.pitch ?? 1,
    );
    this.#choose(cell && cell.distance < 5 ? cell : null);
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const [step, pitch] = [STEPS.get(event.key), this.#scene?.pitch ?? 1];
    if (event.key === "Enter") this.#open();
    if (event.key === "Escape") this.#choose(null);
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    const { tile, slot } = this.#chosen ?? { tile: this.#layout.tiles[0], slot: 0 };
    const [[right, down], here] = [step, cellOf(tile, slot, pitch)];
    const target = { x: here.x + (right + 0.5) * pitch, y: here.y + (down + 0.5) * pitch };
    const inside = nearestCell([tile], target, pitch);
    const ahead = this.#layout.tiles.filter(
      (other) => (down ? down * (other.y - tile.y) : other.y === tile.y ? right * (other.x - tile.x) : 0) > 0,
    );
    this.#choose(inside?.slot !== slot ? inside : (nearestCell(ahead, target, pitch) ?? inside));
    this.#cursor.querySelector(".cursor")?.scrollIntoView({ block: "nearest" });
  }

  #open() {
    if (this.#chosen) location.hash = to("servers", this.#chosen.tile.server.name);
  }

  /** Outlines a cell and says what it is. @param {Cell | null} cell */
  #choose(cell) {
    this.#chosen = cell;
    this.classList.toggle("pointing", Boolean(cell));
    if (!cell || !this.#scene) return render(this.#cursor, null);
    const { looks, pitch } = this.#scene;
    const { server } = cell.tile;
    const slot = server.slots.at(cell.slot);
    const { x, y } = cellOf(cell.tile, cell.slot, pitch);
    const low = this.getBoundingClientRect().top + y > innerHeight - 170;
    const tip = h(
      "div.tip",
      {
        class: low && "above",
        style: {
          left: `${Math.max(0, Math.min(x - 8, this.#width - 250))}px`,
          top: `${low ? y - 8 : y + pitch + 6}px`,
        },
      },
      h("b", {}, server.name, slot && ` · GPU ${slot.gpuId}`),
      slot && h("div", {}, looks.describe(slot), slot.tenant && [" · ", h("b", {}, slot.tenant)]),
      slot?.planes && h("div.muted", {}, `On ${slot.planes.map((plane) => PLANES[plane]).join(", ")}`),
      h("div.muted", {}, server.models.join(", ")),
      h(
        "div.muted",
        {},
        Object.entries(server.labels)
          .slice(0, 3)
          .map((label) => label.join(" "))
          .join(" · "),
      ),
    );
    const outline = { left: `${x}px`, top: `${y}px`, width: `${cellSize(pitch)}px` };
    render(this.#cursor, [h("div.cursor", { style: outline }), tip]);
  }
}

customElements.define("fleet-map", FleetMap);
