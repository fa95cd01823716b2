/** Draws the page that the address names, and keeps it current. */

import { address, Refusal, request } from "./api.js";
import { render } from "./dom.js";
import { iso } from "./format.js";
import { installShortcuts } from "./keys.js";
import { pageFor } from "./pages/index.js";
import { signIn } from "./pages/sign-in.js";
import { failure, loading } from "./parts/states.js";
import { Reader } from "./reader.js";
import { addressOf, currentRoute } from "./route.js";
import { askOtherTabs, setToken, takeTokenFromLink, token } from "./session.js";
import { focusPage, shell } from "./shell.js";

/** The least pause between two refreshes. */
const PAUSE_MS = 1000;
/** A pause is so many times as long as the refresh before it, which bounds the load that a tab can cause. */
const PAUSE_FACTOR = 5;
/** Ages and staleness change without an event, so even a quiet ledger is read again after this long. */
const QUIET_MS = 5000;
/** How long costly answers are kept, and the longest pause. */
const SLOW_MS = 60_000;

const root = /** @type {HTMLElement} */ (document.getElementById("console"));
/** @type {import("./shell.js").Status | null} */
let status = null;
let signInError = "";
let read = new Reader("");
let readSlowly = read;
/** @type {{place: string, content: Content}} */
let shown = { place: "", content: null };
let latestShowing = 0;

function draw() {
  if (status) render(root, shell(status, shown.place, shown.content));
  else render(root, token() && !signInError ? loading() : signIn(signInError));
}

/** Draws the present address, with what has been read already where that is of the same fabric and moment. */
async function show() {
  if (!status) return draw();
  const route = currentRoute();
  const { caller, fabrics } = status;
  if (!route.fabric && fabrics.length)
    return location.replace(addressOf({ ...route, fabric: fabrics[0].name }));
  if (read.fabric !== route.fabric || read.at !== route.query.at) {
    read = readSlowly = new Reader(route.fabric, route.query.at);
  }
  const showing = ++latestShowing;
  const place = addressOf({ ...route, query: {} });
  const moved = place !== shown.place;
  if (moved) shown = { place, content: loading() };
  draw();
  const now = route.query.at ? Math.min(Date.parse(route.query.at), status.now) : status.now;
  const content = await pageFor({ caller, fabrics, route, now, read, readSlowly }).catch(failure);
  if (showing !== latestShowing) return;
  shown = { place, content };
  document.body.classList.remove("waiting");
  draw();
}

/**
 * Asks where the log stands, and reads the page again if it has moved. Polling costs the same at any rate of
 * commands, where a stream would carry every event.
 */
async function refresh(force = false) {
  const secret = token();
  if (!secret) return draw();
  try {
    /** @type {Api["Caller"]} */
    const caller = status?.caller ?? (await (await request(address(["whoami"]))).json());
    const response = await request(address(["fabrics"], { limit: 1000 }));
    /** @type {Page<Api["FabricView"]>} */
    const { items: fabrics, seq, epoch } = await response.json();
    if (secret !== token()) return;
    // The ledger's clock, since ages would be wrong by a browser's.
    const now = Date.parse(response.headers.get("Date") ?? iso(Date.now())) + 999;
    const position = `${epoch}:${seq}`;
    const aged = performance.now() - read.created > QUIET_MS;
    const outdated = force || !status?.connected || (!read.at && (aged || position !== status.position));
    status = { caller, fabrics, position, now, connected: true };
    signInError = "";
    if (!outdated) return draw();
    read = new Reader(read.fabric, read.at);
    if (force || read.at || performance.now() - readSlowly.created > SLOW_MS) readSlowly = read;
    await show();
    await read.settled();
  } catch (error) {
    if (!(error instanceof Error) || secret !== token()) return;
    if (status) status.connected = false;
    else signInError = error.message;
    if (error instanceof Refusal && (error.code === "UNAUTHORIZED" || error.code === "FORBIDDEN")) {
      signInError = `That token was refused: ${error.message}.`;
      setToken(null);
    }
    draw();
  }
}

async function keepCurrent() {
  for (;;) {
    const began = performance.now();
    if (!document.hidden) await refresh();
    const pause = Math.min(SLOW_MS, Math.max(PAUSE_MS, PAUSE_FACTOR * (performance.now() - began)));
    await new Promise((resume) => {
      setTimeout(resume, pause);
      document.onvisibilitychange = resume;
    });
  }
}

addEventListener("hashchange", async () => {
  takeTokenFromLink();
  const before = shown.place;
  document.body.classList.add("waiting");
  await show();
  if (before && shown.place !== before) {
    scrollTo(0, 0);
    if (document.activeElement === document.body) focusPage();
  }
});
addEventListener("session", () => {
  // Nothing that one token has read may be shown to the next.
  status = null;
  shown = { place: "", content: null };
  read = readSlowly = new Reader("");
  latestShowing++;
  if (token()) signInError = "";
  draw();
  refresh(true);
});
addEventListener("refresh", () => refresh(true));
addEventListener("theme", show);

takeTokenFromLink();
askOtherTabs();
installShortcuts();
draw();
keepCurrent();
