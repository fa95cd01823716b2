/** Numbers and times as text. Times are in UTC, as in the log and on the bill. */

export const HOUR = 3_600_000;
export const DAY = 24 * HOUR;

const numbers = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const tenths = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });

export const number = numbers.format;
export const hours = tenths.format;

/** `1 GPU`, `2,048 GPUs` @param {number} amount @param {string} noun */
export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @param {number} part @param {number} whole */
export const percent = (part, whole) => `${whole ? (100 * part) / whole : 0}%`;

/** @param {number | string} moment */
export const iso = (moment) => new Date(moment).toISOString();

/** `2027-01-02 10:00:00` @param {number | string} moment */
export const time = (moment) => iso(moment).slice(0, 19).replace("T", " ");

/** @param {number} moment @param {Intl.DateTimeFormatOptions} parts */
export const date = (moment, parts) =>
  new Date(moment).toLocaleString("en-GB", { timeZone: "UTC", ...parts });

/** `45 s`, `3 days` @param {number} milliseconds */
export function duration(milliseconds) {
  if (milliseconds >= 2 * DAY) return count(Math.floor(milliseconds / DAY), "day");
  if (milliseconds >= 2 * HOUR) return `${Math.floor(milliseconds / HOUR)} h`;
  const seconds = Math.max(0, Math.floor(milliseconds / 1000));
  return seconds >= 120 ? `${Math.floor(seconds / 60)} min` : `${seconds} s`;
}

/** `1–4, 7` @param {number[]} ids in ascending order */
export function ranges(ids) {
  const firsts = ids.filter((id, index) => ids[index - 1] !== id - 1);
  const lasts = ids.filter((id, index) => ids[index + 1] !== id + 1);
  return firsts
    .map((first, index) => (first === lasts[index] ? first : `${first}–${lasts[index]}`))
    .join(", ");
}

/** `cores 50, memoryMiB 11,500` @param {Record<string, number>} resources */
export const amounts = (resources) =>
  Object.entries(resources)
    .map(([name, amount]) => `${name} ${number(amount)}`)
    .join(", ");

/** @template T @param {T[]} items @param {(item: T) => number} value */
export const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

/** Orders `r2` before `r10`. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;
