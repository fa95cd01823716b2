import js from "@eslint/js";
import globals from "globals";

const markupSinks = ["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({
  property,
  message: "Build elements with h(), so that users' text stays text.",
}));

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: ["error", "smart"],
      "no-restricted-properties": ["error", ...markupSinks],
      "prefer-const": "error",
    },
  },
  { ignores: ["app/**"], languageOptions: { globals: globals.node } },
];
