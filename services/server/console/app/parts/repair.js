/** A repair: first a dry run that shows what it would log, then the command itself. */

import { Refusal, send } from "../api.js";
import { h, withFields } from "../dom.js";
import { number } from "../format.js";
import { measureName, REPAIRS, spelled } from "../words.js";
import { openDialog } from "./dialog.js";
import { describe, tenantOf } from "./history.js";
import { muted } from "./layout.js";
import { empty, loading, refresh } from "./states.js";

/** So many events are listed, and so many servers of each. */
const PREVIEWED = 20;

/**
 * @param {string} fabric
 * @param {Api["FindingView"]} finding an open one
 * @param {Api["Repair"]} action
 */
export async function repair(fabric, { id, revision, tenant, counter, source }, action) {
  // The revision is the one that the user saw, so a finding that has changed since is refused.
  const command = /** @type {Api["Command"]} */ ({ type: "resolve", fabric, finding: id, revision, action });
  // One id for all attempts, so that a retry cannot repair twice.
  const commandId = `console-${crypto.getRandomValues(new BigUint64Array(2)).join("")}`;
  const { name, effect } = REPAIRS[action];
  const title = `${name}: ${[tenant ?? source, counter && measureName(counter)].filter(Boolean).join(", ")}`;
  const dialog = openDialog();
  const close = (/** @type {string} */ text) => h("button", { type: "button", onclick: dialog.close }, text);

  /** @param {Content} outcome */
  function end(outcome) {
    dialog.show(title, h("div", { role: "alert" }, outcome), h("footer", { key: "end" }, close("Close")));
    document.querySelector("dialog")?.querySelector("button")?.focus();
    refresh();
  }

  /** @param {unknown} error */
  function refused(error) {
    const outdated = error instanceof Refusal && (error.code === "OUTDATED" || error.code === "NOT_FOUND");
    const detail = error instanceof Error ? error.message : String(error);
    end(
      empty("warn", outdated ? "The finding has changed, so nothing was done" : "Nothing was done", detail),
    );
  }

  /** @param {Api["Reply"]} preview @param {"new" | "sending" | "unknown"} attempt */
  function ask(preview, attempt) {
    const onsubmit = withFields(async ({ reason }) => {
      ask(preview, "sending");
      try {
        const reply = await send({ ...command, id: commandId, reason: reason.trim() || null });
        const outcome =
          reply.outcome === "applied" ? `Recorded at position ${number(reply.seq)}` : "It was already so";
        end(empty("good", outcome, effect, ...(reply.warnings ?? [])));
      } catch (error) {
        const decided =
          error instanceof Refusal && error.code !== "UNREACHABLE" && error.code !== "UNAVAILABLE";
        if (decided) refused(error);
        else ask(preview, "unknown");
      }
    });
    const reason = h("input", {
      name: "reason",
      maxlength: 500,
      readonly: attempt !== "new",
      autocomplete: "off",
    });
    dialog.show(
      title,
      h("p", {}, effect),
      h(
        "form",
        { onsubmit },
        previewed(preview),
        h("label.field", {}, h("span", {}, "Reason ", muted("(optional, kept in the log)")), reason),
        attempt === "unknown" &&
          h(
            "p.note.warn",
            { role: "alert" },
            "No answer came, so it may have been recorded. Confirming again is safe.",
          ),
        h(
          "footer",
          {},
          close("Cancel"),
          h("button.primary", { disabled: attempt === "sending" }, `Confirm ${name.toLowerCase()}`),
        ),
      ),
    );
    document.querySelector("dialog")?.querySelector("input")?.focus();
  }

  dialog.show(title, h("p", {}, effect), loading());
  await send({ ...command, dryRun: true }).then((preview) => ask(preview, "new"), refused);
}

/** @param {Api["Reply"]} preview */
function previewed({ events = [], warnings = [] }) {
  const lines = events.slice(0, PREVIEWED).map((event) => {
    const tenant = tenantOf(event);
    return h(
      "li",
      {},
      h("b", {}, spelled(event.type)),
      tenant && muted(` for ${tenant}`),
      h("div", {}, describe(event, { most: PREVIEWED })),
    );
  });
  return h(
    "div.preview",
    {},
    h("h3", {}, events.length ? "Preview: this will be recorded" : "Preview: this would change nothing"),
    h("ul", {}, lines, events.length > lines.length && h("li.muted", {}, "…and more")),
    warnings.map((warning) => h("p.note.warn", {}, warning)),
  );
}
