/** A chart of values that change in steps. Its lines differ in dash as well as in colour. */

import { h, render } from "../dom.js";
import { date, DAY, iso, number, percent, time } from "../format.js";
import { withQuery } from "../route.js";

/** @typedef {{name: string, steps: {at: number, value: number}[]}} Series */

/** The drawing is stretched to its box, so these are only its units. */
const SIZE = 1000;
const TICKS = [0, 0.25, 0.5, 0.75, 1];

/** @param {Series[]} lines @param {number} from @param {number} to */
export function stepChart(lines, from, to) {
  const span = Math.max(1, to - from);
  const most = Math.max(
    ...lines.map(({ steps }) => steps.reduce((most, { value }) => Math.max(most, value), 0)),
  );
  const top = 4 * roundUp(most / 4);
  const x = (/** @type {number} */ at) => (SIZE * Math.min(1, (at - from) / span)).toFixed(1);
  const y = (/** @type {number} */ value) => (SIZE * (1 - value / top)).toFixed(1);
  const path = (/** @type {Series} */ { steps }) =>
    `M0 ${y(steps[0].value)}${steps.map(({ at, value }) => `H${x(at)}V${y(value)}`).join("")}H${SIZE}`;

  // Planes are often held alike. Such series share one line, instead of hiding each other.
  const paths = lines.map(path);
  const styles = paths.map((d) => `path.line.line-${paths.indexOf(d)}`);

  /** @param {number} moment */
  const legend = (moment) => [
    lines.map(({ name, steps }, index) =>
      h(
        "span",
        {},
        h("svg", { viewBox: "0 0 22 4" }, h(styles[index], { d: "M0 2H22" })),
        name,
        h("b", {}, number((steps.findLast(({ at }) => at <= moment) ?? steps[0]).value)),
      ),
    ),
    h("span.muted.when", {}, `${time(moment)} UTC`),
  ];
  /** @param {MouseEvent} event */
  function fractionAt({ currentTarget, clientX }) {
    const { left, width } = /** @type {Element} */ (currentTarget).getBoundingClientRect();
    return Math.max(0, Math.min(1, (clientX - left) / width));
  }
  /** @param {MouseEvent} event */
  function point(event) {
    const plot = /** @type {HTMLElement} */ (event.currentTarget);
    const fraction = event.type === "mouseleave" ? 1 : fractionAt(event);
    plot.style.setProperty("--cursor", percent(fraction, 1));
    render(/** @type {Element} */ (plot.previousElementSibling), legend(from + fraction * span));
  }
  const onclick = (/** @type {MouseEvent} */ event) =>
    (location.hash = withQuery({ at: iso(from + fractionAt(event) * span) }));

  /** @type {Intl.DateTimeFormatOptions} */
  const tickFormat =
    span > 3 * DAY ? { day: "numeric", month: "short" } : { timeStyle: span > 600_000 ? "short" : "medium" };
  const label = `${lines.map(({ name }) => name).join(", ")} from ${time(from)} to ${time(to)}, at most ${most}`;
  return h(
    "div.chart",
    {},
    h("div.chart-legend", {
      // While the pointer is on the plot, the legend shows its moment.
      manage: (element) => element.nextElementSibling?.matches(":hover") || render(element, legend(to)),
    }),
    h(
      "div.plot",
      { onmousemove: point, onmouseleave: point, onclick, title: "Click to see that moment" },
      TICKS.map((tick) =>
        h("span.y", { style: { bottom: percent(tick, 1) } }, h("span", {}, number(tick * top))),
      ),
      TICKS.map((tick) =>
        h("span.x", { style: { left: percent(tick, 1) } }, date(from + tick * span, tickFormat)),
      ),
      h(
        "svg",
        { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": label },
        h("path.area", { d: `${paths[0]}V${SIZE}H0z` }),
        paths.map((d, index) => paths.indexOf(d) === index && h(styles[index], { d })),
      ),
    ),
  );
}

/** The next whole number that is easy to read off an axis. @param {number} value */
function roundUp(value) {
  const magnitude = 10 ** Math.floor(Math.log10(Math.max(1, value)));
  return Math.ceil(value / magnitude) * magnitude;
}
