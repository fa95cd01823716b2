/** What the API's terms are called. Each table is typed by the API, so a new term cannot be forgotten. */

/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** @type {Record<Api["Plane"], string>} */
export const PLANES = { compute: "Compute", infiniband: "InfiniBand", nvlink: "NVLink" };

/** @type {Record<keyof Api["Counters"], string>} */
const COUNTERS = {
  gpusAllocated: "GPUs",
  serversAllocated: "Servers",
  gpuShares: "Shared GPUs",
  ufmAllocatedPorts: "InfiniBand ports",
  ufmAllocatedServers: "InfiniBand servers",
  nmxcGpusAllocated: "NVLink ports",
  nmxcServersAllocated: "NVLink servers",
};

/** The name of a counter, or of a resource. @param {string} measure */
export const measureName = (measure) =>
  Object.hasOwn(COUNTERS, measure) ? COUNTERS[/** @type {keyof Api["Counters"]} */ (measure)] : measure;

/** @type {Record<Api["UnitState"], string>} */
export const STATES = {
  held: "Held",
  free: "Free",
  withheld: "Withheld",
  unhealthy: "Unhealthy",
  quarantined: "Quarantined",
  absent: "Absent",
};

/** @type {Record<Api["WithholdingCause"], string>} */
export const WITHHOLDINGS = {
  finding: "has an open finding on it",
  unconfirmed: "has yet to confirm the release",
  stillShown: "still shows it in use",
  restored: "has not reported since the restore",
  unhealthyCount: "counts unhealthy GPUs here",
};

/** @type {Record<Api["Verdict"], {name: string, tone: Tone, meaning: string}>} */
export const VERDICTS = {
  leaking: { name: "Leaking", tone: "bad", meaning: "A leak, a conflict or stranded ports are open." },
  pending: {
    name: "Pending",
    tone: "info",
    meaning: "A source has yet to confirm the latest change, or still shows more.",
  },
  clean: { name: "Clean", tone: "good", meaning: "On every plane, a source shows no more than was granted." },
  unverified: {
    name: "Unverified",
    tone: "plain",
    meaning: "On some plane, no source confirms the latest change.",
  },
};

/** @type {Record<Api["FindingKind"], {name: string, tone: Tone, meaning: string}>} */
export const FINDINGS = {
  conflict: {
    name: "Conflict",
    tone: "bad",
    meaning: "The source shows this tenant on units that the ledger gives to another. Isolation is broken.",
  },
  leak: {
    name: "Leak",
    tone: "bad",
    meaning: "The source shows more than the ledger gives. No other tenant gets these GPUs until it lets go.",
  },
  stranded: {
    name: "Stranded",
    tone: "warn",
    meaning: "The tenant gave up these GPUs and kept their ports.",
  },
  suspectReport: {
    name: "Suspect report",
    tone: "warn",
    meaning: "One report dropped most of what both books agreed on, so it was set aside.",
  },
  staleSource: {
    name: "Stale source",
    tone: "warn",
    meaning: "The source has sent no new listing for three intervals. Released GPUs wait for it.",
  },
  missing: {
    name: "Missing",
    tone: "warn",
    meaning: "The ledger gives more than the source shows. The tenant may be paying for what it cannot use.",
  },
  idle: { name: "Idle", tone: "plain", meaning: "The tenant holds more than it uses. This is no alarm." },
};

/** @type {Record<Api["Repair"], {name: string, effect: string}>} */
export const REPAIRS = {
  reclaim: {
    name: "Reclaim",
    effect: "Asks the outside system to let go. The finding closes when a report shows that it did.",
  },
  adopt: {
    name: "Adopt",
    effect: "Grants the tenant what the source shows. From now on it counts as usage.",
  },
  release: { name: "Release", effect: "Ends these holds in the ledger, so that others can be granted them." },
  accept: { name: "Accept", effect: "Applies the report that was set aside." },
  dismiss: {
    name: "Dismiss",
    effect: "Closes the finding and frees what it withholds, although the difference remains.",
  },
};

/** `findingOpened` as `Finding opened`. @param {string} term */
export const spelled = (term) =>
  (term[0].toUpperCase() + term.slice(1).replace(/[A-Z]/g, (capital) => ` ${capital.toLowerCase()}`))
    .replace("Pkey", "PKey")
    .replace("Nvlink", "NVLink")
    .replace("Gpu", "GPU");

/**
 * The entries of a table whose keys are known.
 * @template {string} K
 * @template V
 * @param {Record<K, V>} table
 */
export const entries = (table) => /** @type {[K, V][]} */ (Object.entries(table));
