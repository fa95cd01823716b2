/** A modal dialog. The browser keeps focus inside it, closes it on Escape, and returns focus afterwards. */

import { h, render } from "../dom.js";

export function openDialog() {
  const element = document.body.appendChild(document.createElement("dialog"));
  const close = () => element.close();
  element.setAttribute("aria-labelledby", "dialog-title");
  element.onclose = () => {
    element.remove();
    removeEventListener("hashchange", close);
    removeEventListener("session", close);
  };
  addEventListener("hashchange", close);
  addEventListener("session", close);
  return {
    close,
    /** @param {string} title @param {Content[]} content */
    show(title, ...content) {
      render(element, [h("h2", { id: "dialog-title" }, title), content]);
      if (element.isConnected && !element.open) element.showModal();
    },
  };
}
