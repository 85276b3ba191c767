// Numbers, times and JSON for people.

import { h } from "./dom.js";

const COLOURED_CHARS_MAX = 100_000;
const INDENT_MAX = 32;
const JSON_TOKEN = /"(?:[^"\\]|\\.)*"(?:\s*:)?|[{[]\s*[}\]]|[{}[\],]|[^\s{}[\],]+/g;

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rough = new Intl.NumberFormat("en", { notation: "compact" });

export const count = (value) => whole.format(value);
export const short = (value) => (value < 10_000 ? count(value) : compact.format(value));
export const rate = (value) => (value === null ? "–" : `${rough.format(Math.round(value * 10) / 10)}/s`);
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sentence = (text) =>
  withLocalTimes(text[0].toUpperCase() + text.slice(1)) + (/[.?]$/.test(text) ? "" : ".");

/** In the browser's zone, which it names, so that it means the same wherever it is pasted. */
export function moment(time, fraction = "") {
  const date = new Date(time);
  const minutes = -date.getTimezoneOffset();
  const offset = new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16);
  return `${date.toLocaleString("sv")}${fraction} ${minutes ? (minutes > 0 ? "+" : "-") + offset : "UTC"}`;
}

/**
 * Gives a message of the server with its times as `moment` writes them. One that is quoted is someone's data, and stays.
 * Fractions of a second stay too, since a message may name the earliest time that is allowed.
 */
export const withLocalTimes = (text) =>
  text.replace(/(?<![^\s(])(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(\.\d+)?Z(?![\w"'`])/g, (whole, time, fraction = "") =>
    Number.isNaN(Date.parse(`${time}Z`)) ? whole : moment(`${time}Z`, fraction.replace(/\.?0*$/, "")),
  );

/** Leaves out the date if it is today's. */
export const clock = (time) => moment(time).replace(moment(Date.now()).slice(0, 11), "");

/** Reads what `moment` writes, or ISO 8601. Without a zone it is the browser's. Gives NaN for anything else. */
export function parseMoment(text) {
  const form = /^(\d{4}-\d\d-\d\d)(?:[T ]+(\d\d:\d\d(?::\d\d(?:\.\d+)?)?))? *(Z|UTC|[+-]\d\d:\d\d)?$/;
  const [, day, time = "00:00", zone = ""] = text.trim().toUpperCase().match(form) ?? [];
  // JavaScript would take the 31st of February for a day in March.
  const isDay = day && new Date(day).getUTCDate() === Number(day.slice(8));
  return isDay ? Date.parse(`${day}T${time}${zone.replace("UTC", "Z")}`) : NaN;
}

export function span(ms) {
  if (ms === null) return "–";
  const seconds = Math.max(0, Math.round(ms / 1000));
  const parts = [
    [Math.floor(seconds / 86_400), "d"],
    [Math.floor(seconds / 3600) % 24, "h"],
    [Math.floor(seconds / 60) % 60, "m"],
    [seconds % 60, "s"],
  ];
  const first = parts.findIndex(([value]) => value);
  const shown = parts.slice(first, first + 2).filter(([value]) => value);
  return shown.map((part) => part.join("")).join(" ") || "0s";
}

export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(value || 1) / 10));
  return `${(value / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** The first name that an object in this JSON has twice. Parsing would keep its last value, and say nothing. */
export function repeatedName(json) {
  const open = [];
  for (const [token, name, colon] of json.matchAll(/("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|[{}]/g)) {
    if (token === "{") open.push(new Set());
    else if (token === "}") open.pop();
    else if (colon && open.at(-1).size === open.at(-1).add(JSON.parse(name)).size) return name;
  }
  return null;
}

/** Indents JSON token by token, since parsing it would round its numbers. Other text stays as it is. */
export function indented(text) {
  if (text.length > COLOURED_CHARS_MAX || parsed(text) === undefined) return text;
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, INDENT_MAX))}`;
  return text.match(JSON_TOKEN).map((token) => {
    if (token === "{" || token === "[") return ((depth += 1), token + line());
    if (token === "}" || token === "]") return ((depth -= 1), line() + token);
    if (token === ",") return token + line();
    return token.endsWith(":") ? h("span.key", token, " ") : token;
  });
}
