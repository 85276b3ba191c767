// The part of the server's resources that the page shows, as last seen. The server searches, sorts and pages them.

import { post } from "./api.js";

const TREND_LENGTH = 40;
/** Typing asks for a list only once it pauses for this long. */
const TYPING_MS = 80;

const changes = new EventTarget();
const nothing = () => ({});
/** The page's address asks for `subject`, and a list on it for what `listed` gives. */
let [subject, listed] = [{}, nothing];
let [asked, shown] = [0, 0];

/**
 * The answer of the `list` route, with topics, queues, subscriptions and jobs as maps by id. Null at first.
 * It has what was asked for, the resources that those name, and every job.
 */
export let overview = null;

export const sum = (items, read) => [...items].reduce((total, it) => total + read(it), 0);
export const depthOf = ({ depth }) => depth.visible + depth.in_flight + depth.delayed;

export const triggersOf = (queue) => overview.triggers.filter((it) => it.queue === queue.id);
export const readersOf = ({ id }) =>
  [...overview.jobs.values()].filter((job) => job.inputs.some((it) => it.source_id === id));

/** By its id or its label. */
export const named = (items, text) => [...items].find((it) => it.id === text || it.label === text);

/** Asks for resources without changing the page. A queue gets its first few subscriptions as `feeds`. */
export async function lookUp(request) {
  const answer = await post(["list"], request);
  const feeds = Map.groupBy(answer.subscriptions, (it) => it.queue);
  for (const queue of answer.queues) queue.feeds = feeds.get(queue.id) ?? [];
  for (const job of answer.jobs) job.id = job.label = job.name;
  for (const kind of ["topics", "queues", "subscriptions", "jobs"]) {
    answer[kind] = new Map(answer[kind].map((it) => [it.id, it]));
  }
  return { ...answer, now: Date.parse(answer.now) };
}

export async function refresh() {
  const [turn, list] = [(asked += 1), listed()];
  const answer = await lookUp({ ...subject, ...list, with: [...(subject.with ?? []), ...(list.with ?? [])] });
  if (turn < shown) return;
  for (const topic of answer.topics.values()) {
    const earlier = overview?.topics.get(topic.id)?.trend ?? [];
    topic.trend = [...earlier.slice(-TREND_LENGTH), topic.rate_in ?? 0];
  }
  [overview, shown] = [answer, turn];
  changes.dispatchEvent(new Event("change"));
}

/** After a change. If this fails the change has happened all the same, and the bar says that the page is not live. */
export const catchUp = () => refresh().catch(() => null);

/** From now on each refresh asks for this. Answers that are on their way are dropped. */
export function lookAt(request) {
  [subject, shown] = [request, asked + 1];
}

/** Calls `draw` after each refresh, until `signal` aborts. */
export function follow(signal, draw) {
  changes.addEventListener("change", draw, { signal });
}

/** As `follow`, and now too. */
export function watch(signal, draw) {
  follow(signal, draw);
  draw();
}

/** As `watch`, for one topic, queue or job while it exists. */
export function watchOne(signal, kind, { id }, draw) {
  watch(signal, () => overview[kind].has(id) && draw(overview[kind].get(id)));
}

/** As `follow`, with the list that `request` describes. Gives a function to call when that has changed. */
export function followList(signal, request, draw) {
  let timer = null;
  [listed, shown] = [request, asked + 1];
  signal.addEventListener("abort", () => (listed = nothing));
  follow(signal, draw);
  catchUp();
  return () => {
    clearTimeout(timer);
    timer = setTimeout(catchUp, TYPING_MS);
  };
}
