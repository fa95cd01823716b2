/** Asks for a token. */

import { h, withFields } from "../dom.js";
import { setToken } from "../session.js";
import { brand } from "../shell.js";

/** @param {string} error */
export const signIn = (error) =>
  h(
    "main.sign-in",
    {},
    brand(),
    h(
      "form.card",
      { onsubmit: withFields(({ token }) => setToken(token.trim())) },
      h("h1", {}, "Sign in"),
      h("p.muted", {}, "Who holds each GPU, who held it, and where the fabric disagrees."),
      h(
        "label.field",
        {},
        "Token",
        h("input", {
          name: "token",
          type: "password",
          required: true,
          autofocus: true,
          autocomplete: "current-password",
          // Nothing else can be sent in a header.
          pattern: "[ -~]+",
          title: "A token has only ASCII characters",
        }),
      ),
      error && h("p.note.bad", { role: "alert" }, error),
      h("button.primary", {}, "Sign in"),
    ),
    h(
      "p.muted",
      {},
      "The first token is in ",
      h("code", {}, "admin.token"),
      " in the data folder. Make others with ",
      h("code.nowrap", {}, "gpuledger token create"),
      ".",
    ),
  );
