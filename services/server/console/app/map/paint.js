/** Paints cells on a canvas. */

import { h } from "../dom.js";
import { number, sum } from "../format.js";
import { cellOf, cellSize } from "./layout.js";

/** @typedef {import("./looks.js").Look} Look */

const DIMMED = 0.14;

/**
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 * @returns a cleared context that counts in CSS pixels
 */
function surface(canvas, width, height) {
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/**
 * Paints one cell at the origin.
 * @param {CanvasRenderingContext2D} context
 * @param {Look} look
 * @param {number} size
 */
function paintCell(context, { state, colour, mark, dimmed }, size) {
  const opacity = dimmed ? DIMMED : 1;
  /** @param {string} ink @param {number[][]} lines each from x, y to x, y, in parts of the cell */
  function stroke(ink, ...lines) {
    context.beginPath();
    for (const [x1, y1, x2, y2] of lines) {
      context.moveTo(x1 * size, y1 * size);
      context.lineTo(x2 * size, y2 * size);
    }
    Object.assign(context, {
      globalAlpha: opacity,
      strokeStyle: ink,
      lineWidth: Math.max(0.7, size / 8),
      lineCap: "round",
    });
    context.stroke();
  }
  /** @param {number} strength @param {number} top @param {number} inset */
  function fill(strength, top = 0, inset = 0) {
    context.beginPath();
    context.roundRect(
      inset * size,
      (top + inset) * size,
      (1 - 2 * inset) * size,
      (1 - top - 2 * inset) * size,
      size >= 6 ? size / 6 : 0,
    );
    Object.assign(context, { globalAlpha: opacity * strength, fillStyle: colour });
    context.fill();
  }
  const cross = [
    [0.3, 0.3, 0.7, 0.7],
    [0.3, 0.7, 0.7, 0.3],
  ];
  /** @type {Record<Look["state"], () => unknown>} */
  const shapes = {
    held: () => fill(1),
    free: () => fill(1),
    shared: () => [fill(0.3), fill(1, 0.5)],
    elsewhere: () => [fill(0.22), fill(1, 0, 0.34)],
    withheld: () => [fill(1), stroke("#3b2600", [0.28, 0.72, 0.72, 0.28])],
    unhealthy: () => [fill(0.22), stroke(colour, ...cross)],
    faulty: () => [fill(1), stroke("#fff", ...cross)],
    quarantined: () => [fill(0.22), stroke(colour, [0.27, 0.5, 0.73, 0.5])],
    confined: () => [fill(1), stroke("#fff", [0.27, 0.5, 0.73, 0.5])],
    absent: () => fill(1, 0, 0.38),
  };
  shapes[state]();
  if (mark && size >= 12) {
    Object.assign(context, {
      fillStyle: "#fff",
      font: `600 ${Math.round(size * 0.65)}px ${font()}`,
      textAlign: "center",
    });
    context.fillText(mark, size / 2, size * 0.75, size * 0.9);
  }
}

const font = () => getComputedStyle(document.body).fontFamily;

/** A cell for the legend. @param {Look} look */
export const swatch = (look) =>
  h("canvas.cell", {
    "aria-hidden": true,
    manage: (canvas) => paintCell(surface(/** @type {HTMLCanvasElement} */ (canvas), 14, 14), look, 14),
  });

/**
 * Paints a horizontal band of the map.
 * @param {HTMLCanvasElement} canvas
 * @param {import("./layout.js").Box} band
 * @param {import("./layout.js").Layout} layout
 * @param {import("./map.js").Scene} scene
 */
export function paintBand(canvas, band, { tiles, titles }, { looks, pitch }) {
  const context = surface(canvas, band.width, band.height);
  const inBand = (/** @type {import("./layout.js").Box} */ box) =>
    box.y < band.y + band.height && box.y + box.height > band.y;
  const size = cellSize(pitch);
  context.translate(0, -band.y);
  titles.filter(inBand).forEach((title) => paintTitle(context, title, looks));

  /** Each look is drawn once, and then copied. @type {Map<Look, HTMLCanvasElement>} */
  const stamps = new Map();
  for (const tile of tiles.filter(inBand)) {
    tile.server.slots.forEach((slot, index) => {
      const look = looks.of(slot);
      const { x, y } = cellOf(tile, index, pitch);
      if (size < 6 && (look.state === "held" || look.state === "free")) {
        // Tiny cells come by the ten thousand, and a plain square is the quickest thing to paint.
        context.globalAlpha = look.dimmed ? DIMMED : 1;
        context.fillStyle = look.colour;
        return context.fillRect(x, y, size, size);
      }
      const stamp = stamps.get(look) ?? document.createElement("canvas");
      if (!stamps.has(look)) paintCell(surface(stamp, size, size), look, size);
      stamps.set(look, stamp);
      context.globalAlpha = 1;
      context.drawImage(stamp, x, y, size, size);
    });
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {import("./layout.js").Title} title
 * @param {import("./looks.js").Looks} looks
 */
function paintTitle(context, { x, y, width, height, group }, looks) {
  const free = `${number(sum(group.servers, (server) => server.freeGpus))} free`;
  context.save();
  context.beginPath();
  context.rect(x, y, width, height);
  context.clip();
  Object.assign(context, { font: `600 12px ${font()}`, fillStyle: looks.colour("text") });
  context.fillText(group.title, x, y + 14);
  const end = context.measureText(group.title).width + 8;
  Object.assign(context, { font: `12px ${font()}`, fillStyle: looks.colour("muted") });
  if (end + context.measureText(free).width <= width) context.fillText(free, x + end, y + 14);
  context.restore();
}
