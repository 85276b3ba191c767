// The server's resources as last seen, with rates worked out from their counters.

import { get } from "./api.js";

const HISTORY_LENGTH = 40;
/** Traffic comes in bursts, so a rate is the mean of a few samples. */
const SMOOTHED_OVER = 4;

const COUNTERS = {
  topics: (it) => ({ in: it.counters.published }),
  queues: (it) => ({ in: it.counters.enqueued, out: it.counters.deleted }),
  jobs: (it) => ({ in: it.counts.events, out: sum(it.outputs, (output) => output.written) }),
};

const changes = new EventTarget();
const collator = new Intl.Collator("en", { numeric: true });
let [samples, asked, shown] = [new Map(), 0, 0];

/** Topics, queues and jobs are maps by id, and each has a `label` that no other of its kind has. Null at first. */
export let overview = null;

export const sum = (items, read) => [...items].reduce((total, it) => total + read(it), 0);
export const depthOf = ({ depth }) => depth.visible + depth.in_flight + depth.delayed;
export const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);

export const triggersOf = (queue) => overview.triggers.filter((it) => it.queue === queue.id);
export const subscriptionsOf = (topic) => overview.byTopic.get(topic.id) ?? [];
export const feedsOf = (queue) => overview.byQueue.get(queue.id) ?? [];
export const isDead = (queue) => overview.deadLetterQueues.has(queue.id);
export const readersOf = ({ id }) =>
  [...overview.jobs.values()].filter((job) => job.inputs.some((it) => it.source_id === id));

/** By its id, its label, or a name that only it has. */
export function find(kind, text) {
  const all = overview[kind];
  return all.get(text) ?? [...all.values()].find((it) => it.label === text);
}

/** Messages that reached no one. One that matched no subscription is not lost if a job reads it, or an archive has it. */
export function topicDrops(topic) {
  const { unmatched, undeliverable } = topic.counters;
  return undeliverable + (unmatched > 0 && !topic.archive_ms && !readersOf(topic).length ? unmatched : 0);
}

/** Duplicates and purges are meant, so they do not count. An OCI queue is listed as its primary group, which has its id. */
export function queueDrops({ id, counters }) {
  const whole = overview.topics.get(id);
  return counters.expired + counters.abandoned + (whole ? topicDrops(whole) : 0);
}

function rateAt(history, at, counter) {
  const [from, to] = [history[Math.max(0, at - SMOOTHED_OVER)], history[at]];
  return from === to ? null : (Math.max(0, to[counter] - from[counter]) * 1000) / (to.time - from.time || 1);
}

/** Tells apart those of one name: by region, by account too, or else by the end of the id. */
function label(items) {
  const place = (id, length) => (id.startsWith("arn:") ? id.split(":").slice(3, length).join(", ") : id.slice(-8));
  for (const namesakes of Map.groupBy(items, (it) => it.name).values()) {
    const isEnough = new Set(namesakes.map((it) => place(it.id, 4))).size === namesakes.length;
    for (const it of namesakes) {
      it.label = namesakes.length === 1 ? it.name : `${it.name} (${place(it.id, isEnough ? 4 : 5)})`;
    }
  }
}

export async function refresh() {
  const turn = (asked += 1);
  const answer = await get(["overview"]);
  if (turn < shown) return;
  const [now, kept] = [Date.parse(answer.now), new Map()];
  if (answer.counted_since !== overview?.counted_since) samples.clear();
  for (const [kind, read] of Object.entries(COUNTERS)) {
    for (const it of answer[kind]) {
      it.id ??= it.name;
      const earlier = samples.get(kind + it.id) ?? [];
      // Only topics show their trend.
      const length = kind === "topics" ? HISTORY_LENGTH : SMOOTHED_OVER;
      const history = [...earlier.slice(-length), { time: now, ...read(it) }];
      kept.set(kind + it.id, history);
      it.rateIn = rateAt(history, history.length - 1, "in");
      it.rateOut = rateAt(history, history.length - 1, "out");
      it.trend = () => history.map((_, at) => rateAt(history, at, "in")).slice(1);
    }
    label(answer[kind]);
    answer[kind].sort((a, b) => compare(a.label, b.label));
    answer[kind] = new Map(answer[kind].map((it) => [it.id, it]));
  }
  answer.byTopic = Map.groupBy(answer.subscriptions, (it) => it.topic);
  answer.byQueue = Map.groupBy(answer.subscriptions, (it) => it.queue);
  answer.deadLetterQueues = new Set([
    ...[...answer.queues.values()].map((it) => it.dead_letter?.queue),
    ...answer.subscriptions.map((it) => it.dead_letter_queue),
    ...[...answer.jobs.values()].map((it) => it.dead_letter_queue_id),
  ]);
  [samples, overview, shown] = [kept, { ...answer, now }, turn];
  changes.dispatchEvent(new Event("change"));
}

/** After a change. If this fails the change has happened all the same, and the bar says that the page is not live. */
export const catchUp = () => refresh().catch(() => null);

/** Calls `draw` now and after each refresh, until `signal` aborts. */
export function watch(signal, draw) {
  changes.addEventListener("change", draw, { signal });
  draw();
}

/** As `watch`, for one topic, queue or job while it exists. */
export function watchOne(signal, kind, { id }, draw) {
  watch(signal, () => overview[kind].has(id) && draw(overview[kind].get(id)));
}
