/** Moves the whole console to a past moment. */

import { h, withValue } from "../dom.js";
import { HOUR, iso } from "../format.js";
import { adjust, currentRoute, withQuery } from "../route.js";
import { icon } from "./icons.js";

const SLIDER_STEPS = 1000;

/** @param {number} moment */
const toSecond = (moment) => iso(moment).slice(0, 19);

/** @param {number} now */
export function timeButton(now) {
  const past = Boolean(currentRoute().query.at);
  const onclick = () => (location.hash = withQuery({ at: past ? null : `${toSecond(now)}Z` }));
  return h("button", { id: "time", onclick }, icon("info"), past ? "Back to live" : "Go back in time");
}

/** @param {number} first @param {number} now */
export function timeBar(first, now) {
  const at = Date.parse(currentRoute().query.at ?? "");
  if (Number.isNaN(at)) return null;
  const go = (/** @type {number} */ moment) => adjust({ at: `${toSecond(Math.min(moment, now))}Z` });
  // The first whole second at which the fabric existed.
  const start = Math.ceil(first / 1000) * 1000;
  const step = Math.max(1, now - start) / SLIDER_STEPS;
  const momentOf = (/** @type {string} */ position) => start + Number(position) * step;
  const preview = withValue((position) =>
    Reflect.set(document.getElementById("moment") ?? {}, "value", toSecond(momentOf(position))),
  );
  const jump = (/** @type {string} */ name, /** @type {number} */ hours) =>
    h("button", { onclick: () => go(Math.max(start, at + hours * HOUR)) }, name);
  return h(
    "div.timebar",
    { role: "group", "aria-label": "Time control" },
    h(
      "label",
      {},
      "As of",
      h("input", {
        id: "moment",
        type: "datetime-local",
        step: 1,
        value: toSecond(at),
        // A year that is half typed is a whole date too.
        onchange: withValue((text) => text >= "2000" && go(Date.parse(`${text}Z`))),
      }),
      "UTC",
    ),
    h("input", {
      type: "range",
      "aria-label": "Moment",
      "aria-valuetext": `${toSecond(at)} UTC`,
      max: SLIDER_STEPS,
      value: Math.round((at - start) / step),
      oninput: preview,
      onchange: withValue((position) => go(momentOf(position))),
    }),
    h("div.actions", {}, jump("−1 day", -24), jump("−1 h", -1), jump("+1 h", 1), jump("+1 day", 24)),
  );
}
