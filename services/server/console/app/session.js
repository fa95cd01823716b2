/**
 * The token. It lives as long as its tab, and is never in an address. A new tab asks the open ones for it, so
 * that a shared link opens signed in.
 */

const KEY = "gpuledger.token";
const tabs = new BroadcastChannel(KEY);

export const token = () => sessionStorage.getItem(KEY);

/** @param {string | null} secret */
export function setToken(secret) {
  if (secret) sessionStorage.setItem(KEY, secret);
  else sessionStorage.removeItem(KEY);
  dispatchEvent(new Event("session"));
}

/** Also signs out the other tabs that have this token. */
export function signOut() {
  tabs.postMessage({ ended: token() });
  setToken(null);
}

/** Moves the token of a `#token=…` link out of the address and the tab's history. */
export function takeTokenFromLink() {
  const secret =
    location.hash.startsWith("#token=") && new URLSearchParams(location.hash.slice(1)).get("token");
  if (secret === false) return;
  history.replaceState(null, "", "#/");
  setToken(secret);
}

export function askOtherTabs() {
  if (!token()) tabs.postMessage({ wanted: true });
}

tabs.onmessage = (/** @type {MessageEvent} */ { data }) => {
  if (data.wanted && token()) tabs.postMessage({ offered: token() });
  else if (data.offered && !token()) setToken(data.offered);
  else if (data.ended && data.ended === token()) setToken(null);
};
