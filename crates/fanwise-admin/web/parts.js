// Pieces that several pages use.

import { h, update } from "./dom.js";
import { count, moment, sentence } from "./format.js";
import { overview } from "./overview.js";

const API_NAMES = { sns: "SNS", sqs: "SQS", oci: "OCI", http: "HTTP" };
const JOB_TONES = { running: "good", waiting: "warn", paused: "warn", failed: "bad" };

export const href = (...steps) => `#/${steps.map(encodeURIComponent).join("/")}`;
export const badge = (text, tone) => h("span.badge", { class: tone }, text);
export const kindBadges = (it) => [badge(API_NAMES[it.api]), it.fifo && badge("FIFO")];
export const jobBadge = (job) => badge(job.state, JOB_TONES[job.state]);
export const triggerBadge = (it) => (it.backing_off ? badge("trigger failing", "bad") : badge("trigger", "info"));
export const toned = (value, tone) => h("span", { class: value > 0 ? tone : "muted" }, count(value));
export const matches = (text, search) => text.toLowerCase().includes(search.trim().toLowerCase());
export const countedSince = () => `Counted since ${moment(overview.counted_since)}`;

export const subscriptionBadges = ({ state, failure }) => [
  state !== "live" && badge(state, "warn"),
  failure && badge("failing", "bad"),
];

export function button(text, onclick, attributes) {
  return h("button", { type: "button", "data-key": text, onclick, ...attributes }, text);
}

export function empty(title, advice, ...controls) {
  return h("div.empty", h("strong", title), h("p", advice), controls.length > 0 && h("div.controls", controls));
}

export function field(label, control, hint) {
  return h("label.field", h("span", label, hint && [" ", h("small", hint)]), control);
}

/** A link to the topic or queue with this id, or else `otherwise`. */
export function linkTo(id, otherwise, sections = ["topics", "queues"]) {
  const section = sections.find((it) => overview[it].has(id));
  return section ? h("a", { href: href(section, id) }, overview[section].get(id).label) : otherwise;
}

/** As `linkTo`, for a topic or queue that the page has not asked for. */
export function linkById(id) {
  const [section, name] = [id.startsWith("arn:aws:sns:") ? "topics" : "queues", id.split(":").at(-1)];
  return linkTo(id, h("a", { href: href(section, id) }, name), [section]);
}

/** An error, with what can be done about it. */
export function failure(error, ...cures) {
  const isDenied = error.status === 403;
  return h(
    "div.notice.bad",
    { role: "alert" },
    h("span", sentence(error.message)),
    error.isRepeatable && " It may have happened. Try again: it will not be done twice.",
    isDenied && [" ", h("a", { href: href("sign-in") }, "Sign in with another key")],
    cures.some(Boolean) && h("div.controls", cures),
  );
}

export function heading(title, subtitle, ...controls) {
  return h("div.heading", h("div", h("h1", title), subtitle && h("p", subtitle)), h("div.controls", controls));
}

export function searchBox(label, oninput) {
  return h("input.search", { type: "search", placeholder: label, "aria-label": label, oninput });
}

/** Each figure is a label, a value and perhaps a tone. */
export function figures(...all) {
  const figure = ([label, value, tone]) => h("div", h("dt", label), h("dd", { class: tone }, value));
  return h("dl.figures", all.filter(Boolean).map(figure));
}

/** Each pair is a label and a value. Those without a value are left out. */
export function facts(...pairs) {
  const known = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    known.map(([label, value]) => [h("dt", label), h("dd", value)]),
  );
}

/** `labels` has a label for each tab's name. */
export function tabs(steps, labels, current) {
  const tab = ([name, label]) =>
    h("a", { href: href(...steps, name), "aria-current": name === current && "page" }, label);
  return h("nav.tabs", { "aria-label": "Views" }, Object.entries(labels).map(tab));
}

/** Leaves out the buttons if there is only one page. A missing handler disables its button. */
export function pager(text, previous, next) {
  const turn = (label, onclick) => button(label, onclick || null, { disabled: !onclick });
  return h(
    "div.pager",
    h("span.muted", text),
    (previous || next) && [turn("Previous page", previous), turn("Next page", next)],
  );
}

/** A pager over `total` items, of which `length` from `start` are shown. */
export function rangePager(start, length, total, go) {
  const end = Math.min(start + length, total);
  const [previous, next] = [() => go(Math.max(0, start - length)), () => go(end)];
  const text = `${count(start + 1)} to ${count(end)} of ${count(total)}`;
  return (start > 0 || end < total) && pager(text, start > 0 && previous, end < total && next);
}

/** A handler that runs one `action` at a time, and shows its failure in `outcome`. */
export function attempt(outcome, action, explain = failure) {
  return async (event) => {
    event?.preventDefault();
    if (outcome.ariaBusy) return;
    outcome.ariaBusy = "true";
    try {
      await action(event);
    } catch (error) {
      update(outcome, explain(error));
    } finally {
      outcome.ariaBusy = null;
    }
  };
}

export function saveFile(name, parts) {
  const url = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** The encoding that a file's byte order mark names. PowerShell's `>` writes UTF-16. */
export async function encodingOf(file) {
  const mark = new Uint8Array(await file.slice(0, 2).arrayBuffer()).join();
  return { "255,254": "utf-16le", "254,255": "utf-16be" }[mark] ?? "utf-8";
}
