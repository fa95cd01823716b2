/** Keyboard shortcuts. Each does what a control on the page does. */

import { h } from "./dom.js";
import { openDialog } from "./parts/dialog.js";

/** The key, the id of its control, and what it does. */
const SHORTCUTS = [
  ["/", "search", "Search"],
  ["1", "go-overview", "Overview"],
  ["2", "go-fleet", "Fleet map"],
  ["3", "go-tenants", "Tenants"],
  ["4", "go-findings", "Findings"],
  ["t", "time", "Look at a past moment, or return"],
  ["?", "shortcuts", "This list"],
];

export function installShortcuts() {
  addEventListener("keydown", (event) => {
    const typing =
      event.target instanceof Element && event.target.closest("input:not([type=range]), select, dialog");
    if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
    const control = document.getElementById(SHORTCUTS.find(([key]) => key === event.key)?.[1] ?? "");
    if (!control) return;
    event.preventDefault();
    control.focus();
    control.click();
  });
}

export function showShortcuts() {
  const rows = [
    ...SHORTCUTS,
    ["← ↑ → ↓", "", "Move on the fleet map"],
    ["Enter", "", "Open that GPU's server"],
  ];
  const dialog = openDialog();
  dialog.show(
    "Keyboard shortcuts",
    h(
      "dl.shortcuts",
      {},
      rows.map(([key, , effect]) => [h("dt", {}, h("kbd", {}, key)), h("dd", {}, effect)]),
    ),
    h("footer", {}, h("button", { onclick: dialog.close }, "Close")),
  );
}
