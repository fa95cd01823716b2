/** Line icons on a grid of 20. */

import { h } from "../dom.js";

const RING = "M10 2.5a7.5 7.5 0 1 0 0 15a7.5 7.5 0 0 0 0-15";

const PATHS = {
  overview: "M3.5 16.5v-6M8 16.5v-13M12.5 16.5v-9M17 16.5v-4",
  fleet: "M3 3h5.5v5.5H3zM11.5 3H17v5.5h-5.5zM3 11.5h5.5V17H3zM11.5 11.5H17V17h-5.5z",
  tenants:
    "M7.5 3.5a3 3 0 1 0 0 6a3 3 0 0 0 0-6M2 17c0-6 11-6 11 0M13 3.8a3 3 0 0 1 0 5.4M15 12.6c2 .7 3 2.2 3 4.4",
  findings: "M4.5 17.5v-14h11l-2.5 4 2.5 4h-11",
  search: "M9 3.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 0 0 0-11M13 13l4 4",
  download: "M10 3v10M6 9.5l4 4 4-4M4 17h12",
  shortcuts: "M2 5h16v10H2zM5.5 8.3h.1M8.5 8.3h.1M11.5 8.3h.1M14.5 8.3h.1M6.5 12h7",
  light:
    "M10 7a3 3 0 1 0 0 6a3 3 0 0 0 0-6M10 2v2M10 16v2M2 10h2M16 10h2M4.4 4.4l1.3 1.3M14.3 14.3l1.3 1.3M4.4 15.6l1.3-1.3M14.3 5.7l1.3-1.3",
  dark: "M16.5 12A7 7 0 0 1 8 3.5 7 7 0 1 0 16.5 12",
  leave: "M8 3.5H4v13h4M13 6.5l3.5 3.5-3.5 3.5M16.5 10H8",
  good: `${RING}M6.8 10.2l2.2 2.2 4.2-4.6`,
  info: `${RING}M10 6v4l2.8 1.8`,
  plain: `${RING}M7 10h6`,
  warn: "M10 3 2.5 16.5h15zM10 8.5v3.2M10 14v.1",
  bad: "M7 2.5h6L17.5 7v6L13 17.5H7L2.5 13V7zM10 6.5v4M10 13.3v.1",
};

/** @param {keyof typeof PATHS} name */
export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": true }, h("path", { d: PATHS[name] }));
