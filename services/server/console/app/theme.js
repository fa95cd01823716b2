/** Light or dark: the system's choice, until the user makes one. */

const KEY = "gpuledger.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export const isDark = () =>
  (localStorage.getItem(KEY) ?? (systemIsDark.matches ? "dark" : "light")) === "dark";

export function toggleTheme() {
  localStorage.setItem(KEY, isDark() ? "light" : "dark");
  apply();
}

function apply() {
  document.documentElement.style.colorScheme = isDark() ? "dark" : "light";
  dispatchEvent(new Event("theme"));
}

/**
 * One of the style sheet's colours, in a form that a canvas takes.
 * @param {string} name
 */
export function colour(name) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

systemIsDark.onchange = apply;
apply();
