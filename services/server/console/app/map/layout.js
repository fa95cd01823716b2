/** Where each group, server and GPU lies on the map, in pixels. */

/**
 * @typedef {{title: string, servers: Api["ServerView"][]}} Group
 * @typedef {{x: number, y: number, width: number, height: number}} Box
 * @typedef {Box & {server: Api["ServerView"], columns: number}} Tile
 * @typedef {Box & {group: Group}} Title
 * @typedef {{tiles: Tile[], titles: Title[], height: number}} Layout
 */

const TITLE_HEIGHT = 22;
const LEAST_GROUP_WIDTH = 72;
const LONGEST_SINGLE_ROW = 8;

/**
 * Groups flow like words, and so do the servers inside each.
 * @param {Group[]} groups
 * @param {number} width
 * @param {number} pitch a cell with its gap
 * @returns {Layout}
 */
export function layOut(groups, width, pitch) {
  const [tileGap, groupGap] = [Math.round(pitch / 3), 10 + pitch];
  /** @type {Layout} */
  const layout = { tiles: [], titles: [], height: 0 };
  let [x, y] = [0, 0];
  for (const group of groups) {
    const slots = group.servers.reduce((most, server) => Math.max(most, server.slots.length), 1);
    const columns = Math.min(Math.ceil(slots / 2), 16);
    const tile = { width: columns * pitch, height: Math.ceil(slots / columns) * pitch };
    const [stepX, stepY] = [tile.width + tileGap, tile.height + tileGap];
    const fitting = Math.max(1, Math.floor((width + tileGap) / stepX));
    const rows = Math.max(
      group.servers.length > LONGEST_SINGLE_ROW ? 2 : 1,
      Math.ceil(group.servers.length / fitting),
    );
    const across = Math.ceil(group.servers.length / rows);
    // A whole fraction of the width, so that groups of one size line up in columns.
    const needed = Math.max(across * stepX - tileGap, LEAST_GROUP_WIDTH);
    const abreast = Math.max(1, Math.floor((width + groupGap) / (needed + groupGap)));
    const groupWidth = Math.floor((width + groupGap) / abreast) - groupGap;
    if (x > 0 && x + groupWidth > width) [x, y] = [0, layout.height + Math.round(groupGap / 2)];
    layout.titles.push({ x, y, width: groupWidth, height: TITLE_HEIGHT, group });
    group.servers.forEach((server, index) => {
      const top = y + TITLE_HEIGHT + Math.floor(index / across) * stepY;
      layout.tiles.push({ x: x + (index % across) * stepX, y: top, ...tile, server, columns });
      layout.height = Math.max(layout.height, top + tile.height);
    });
    x += groupWidth + groupGap;
  }
  return layout;
}

/** @param {Tile} tile @param {number} slot its index @param {number} pitch */
export const cellOf = ({ x, y, columns }, slot, pitch) => ({
  x: x + (slot % columns) * pitch,
  y: y + Math.floor(slot / columns) * pitch,
});

/**
 * The cell nearest to a point, among those of the tiles given.
 * @param {Tile[]} tiles
 * @param {{x: number, y: number}} point
 * @param {number} pitch
 */
export function nearestCell(tiles, { x, y }, pitch) {
  const clamp = (/** @type {number} */ value, /** @type {number} */ most) =>
    Math.max(0, Math.min(value, most));
  let nearest = null;
  for (const tile of tiles) {
    const [insideX, insideY] = [clamp(x - tile.x, tile.width - 1), clamp(y - tile.y, tile.height - 1)];
    const distance = Math.abs(tile.x + insideX - x) + Math.abs(tile.y + insideY - y);
    if (nearest && distance >= nearest.distance) continue;
    const slot = Math.floor(insideY / pitch) * tile.columns + Math.floor(insideX / pitch);
    nearest = { tile, slot: clamp(slot, tile.server.slots.length - 1), distance };
  }
  return nearest;
}

/** @param {number} pitch */
export const cellSize = (pitch) => pitch - (pitch > 10 ? 2 : 1);
