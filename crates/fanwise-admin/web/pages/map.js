// The map: a lane for each topic, with what its messages reach and where they go when they fail.

import { askToCreateQueue } from "../actions/queues.js";
import { askToSubscribe, labelOf } from "../actions/subscriptions.js";
import { askToCreateTopic } from "../actions/topics.js";
import { h, update } from "../dom.js";
import { count, counted, rate, short, span } from "../format.js";
import { sparkline } from "../graphs.js";
import { depthOf, isDead, overview, queueDrops, sum, topicDrops, triggersOf, watch } from "../overview.js";
import { badge, button, countedSince, empty, figures, heading, href, jobBadge, kindBadges, matches } from "../parts.js";
import { searchBox, subscriptionBadges, triggerBadge } from "../parts.js";
import { remembered } from "../session.js";
import { jobDrops } from "./jobs.js";

const BRANCHES_MAX = 150;
const LANE_BRANCHES_MAX = 25;

const stat = (value, label, tone) => h("span", { class: tone }, h("b", value), " ", label);

function card(kind, it, badges, ...stats) {
  return h(
    "a.card",
    { class: kind, href: href(kind, it.id) },
    h("div.title", h("strong", it.label), badges),
    h("div.stats", stats),
  );
}

function topicCard(topic) {
  const drops = topicDrops(topic);
  const node = card(
    "topics",
    topic,
    kindBadges(topic),
    stat(rate(topic.rateIn), "in"),
    drops > 0 && stat(short(drops), "dropped", "warn"),
  );
  node.append(sparkline(topic.trend()));
  return node;
}

function queueCard(queue) {
  // An OCI queue's own drops are on its card, not on its primary group's.
  const whole = overview.topics.get(queue.id);
  const [depth, drops] = [depthOf(queue), queueDrops(queue) - (whole ? topicDrops(whole) : 0)];
  return card(
    "queues",
    queue,
    [
      drops > 0 && badge(`${short(drops)} dropped`, "bad"),
      queue.blocked_groups > 0 && badge(`${short(queue.blocked_groups)} blocked`, "warn"),
      triggersOf(queue).map(triggerBadge),
    ],
    stat(short(depth), "queued"),
    stat(rate(queue.rateIn), "in"),
    stat(rate(queue.rateOut), "out"),
    queue.fifo && queue.groups > 0 && stat(short(queue.groups), queue.groups === 1 ? "group" : "groups"),
    queue.oldest_age_ms >= 5000 && stat(span(queue.oldest_age_ms), "oldest"),
  );
}

function deadLetterCard(id) {
  const queue = overview.queues.get(id);
  if (!queue) return null;
  const depth = depthOf(queue);
  return card(
    "queues",
    queue,
    null,
    stat(short(depth), depth === 1 ? "dead letter" : "dead letters", depth > 0 && "bad"),
  );
}

function outputCard({ name, kind, place, written, target_id: target }) {
  const section = ["topics", "queues"].find((it) => overview[it].has(target));
  const stats = stat(short(written), written === 1 ? "row" : "rows");
  if (section) return card(section, overview[section].get(target), badge(kind), stats);
  return h("div.card", h("div.title", h("strong", name), badge(kind)), h("div.stats", stats, h("span", place)));
}

/** A label on a wire, the card that it leads to, and the cards after that. */
function branch({ label, isFlowing, target, after }) {
  const next = after.filter(Boolean);
  return h(
    "div.branch",
    { class: isFlowing && "flowing" },
    h("div.wire", label),
    target,
    next.length > 0 && [h("div.wire.onward"), h("div.after", next)],
  );
}

/** `other` is the dead-letter queue of the subscription that leads here. */
function queueBranch(queue, label, other) {
  const after = [...new Set([queue.dead_letter?.queue, other])].map(deadLetterCard);
  return branch({ label, isFlowing: queue.rateIn > 0, target: queueCard(queue), after });
}

function subscriptionBranch(subscription) {
  const { name, topic, queue: id, filter, dead_letter_queue: dead } = subscription;
  const queue = overview.queues.get(id);
  const policy = filter && h("a.filter", { href: href("topics", topic), title: filter.text }, h("code", filter.text));
  const label = [subscriptionBadges(subscription), policy];
  if (queue) return queueBranch(queue, label, dead);
  const why = overview.partial
    ? h("div.stats", "Not visible to this key")
    : h("div.stats.bad", "The queue does not exist");
  const target = h("a.card.missing", { href: href("topics", topic) }, h("div.title", h("strong", name)), why);
  return branch({ label, target, after: [deadLetterCard(dead)] });
}

function jobBranch(job) {
  const target = card(
    "jobs",
    job,
    jobBadge(job),
    stat(short(job.backlog), "unread"),
    stat(rate(job.rateIn), "in"),
    stat(span(job.watermark_delay_ms), "delay"),
    jobDrops(job) > 0 && stat(short(jobDrops(job)), "dropped", "warn"),
  );
  return branch({
    label: badge("SQL job", "info"),
    isFlowing: job.rateIn > 0,
    target,
    after: [...job.outputs.map(outputCard), deadLetterCard(job.dead_letter_queue_id)],
  });
}

/** Each has a name, a function that draws its source, and branches that each have the names on them and such a function. */
function lanes() {
  const { topics, queues, jobs, subscriptions } = overview;
  const all = new Map(
    [...topics.values()].map((it) => [it.id, { name: it.label, topic: it, source: () => topicCard(it), branches: [] }]),
  );
  const placed = new Set();
  /** Gives the names of these queues, which are on the map from now on. */
  const place = (...ids) => ids.filter((id) => queues.has(id) && placed.add(id)).map((id) => queues.get(id).label);
  for (const it of subscriptions.toSorted((a, b) => b.live - a.live)) {
    const names = [labelOf(it), ...place(it.queue, queues.get(it.queue)?.dead_letter?.queue, it.dead_letter_queue)];
    all.get(it.topic)?.branches.push({ names, draw: () => subscriptionBranch(it) });
  }
  for (const job of jobs.values()) {
    const outputs = job.outputs.map((it) => queues.get(it.target_id)?.label ?? it.name);
    const names = [job.name, ...outputs, ...place(job.dead_letter_queue_id)];
    for (const input of job.inputs) {
      const [id, queue] = [input.source_id ?? input.source, queues.get(input.source_id)];
      const elsewhere = () => h("div.card.missing", h("div.title", h("strong", input.source)));
      const source = queue ? () => queueCard(queue) : elsewhere;
      if (!all.has(id)) all.set(id, { name: queue?.label ?? input.source, source, branches: [] });
      if (all.get(id).branches.at(-1)?.names !== names)
        all.get(id).branches.push({ names, draw: () => jobBranch(job) });
      placed.add(id);
    }
  }
  const rest = [...queues.values()].filter((it) => !placed.has(it.id));
  const behind = new Map(rest.map((it) => [it, place(it.dead_letter?.queue)]));
  const branches = rest
    .filter((it) => it.dead_letter || !placed.has(it.id))
    .map((it) => ({ names: [it.label, ...behind.get(it)], draw: () => queueBranch(it) }));
  const source = () =>
    h("div.card.missing", h("div.title", h("strong", "Direct senders")), h("div.stats", "Queues with no topic"));
  return [...all.values(), ...(branches.length ? [{ name: "", source, branches }] : [])];
}

function drawLanes(box) {
  const drawn = [];
  let [room, hidden] = [BRANCHES_MAX, 0];
  for (const { name, topic, source, branches } of lanes()) {
    const wanted = branches.filter((it) => matches(box, name, ...it.names));
    if (!wanted.length && !matches(box, name)) continue;
    if (room <= 0) {
      hidden += 1;
      continue;
    }
    const shown = wanted.slice(0, LANE_BRANCHES_MAX).map((it) => it.draw());
    const left = wanted.length - shown.length;
    room -= shown.length || 1;
    drawn.push(
      h(
        "section.lane",
        { "aria-label": name || "Queues with no topic", "data-key": topic?.id },
        source(),
        h(
          "div.branches",
          shown,
          !shown.length &&
            h(
              "p.aside",
              "Its messages reach no queue. ",
              button("Add a subscription", () => askToSubscribe(topic), { class: "link" }),
            ),
          left > 0 &&
            h(
              "p.aside",
              `${count(left)} more. Search, or see `,
              h("a", { href: topic ? href("topics", topic.id) : href("queues") }, "them all"),
              ".",
            ),
        ),
      ),
    );
  }
  if (!drawn.length) return empty("Nothing matches", "Try a part of a topic's, queue's or job's name.");
  const columns = h(
    "div.columns",
    { "aria-hidden": "true" },
    ["Topics", "Filters", "Queues and jobs", "Dead letters and outputs"].map((it) => h("span", it)),
  );
  return h(
    "div.panel.scrolls",
    h("div.map", columns, drawn),
    hidden > 0 &&
      h(
        "p.footnote",
        `${counted(hidden, "more topic")}. Search, or see `,
        h("a", { href: href("topics") }, "them all"),
        ".",
      ),
  );
}

function totals() {
  const [topics, queues] = [[...overview.topics.values()], [...overview.queues.values()]];
  const working = queues.filter((it) => !isDead(it));
  const total = (items, name) => (items.some((it) => it[name] !== null) ? sum(items, (it) => it[name]) : null);
  const [dead, blocked] = [sum(queues.filter(isDead), depthOf), sum(queues, (it) => it.blocked_groups)];
  return figures(
    ["Published", rate(total(topics, "rateIn"))],
    ["Consumed", rate(total(queues, "rateOut"))],
    ["Queued", short(sum(working, depthOf))],
    ["Oldest message", span(working.reduce((oldest, it) => Math.max(oldest, it.oldest_age_ms), 0) || null)],
    ["Blocked groups", short(blocked), blocked > 0 && "warn"],
    ["Dead letters", short(dead), dead > 0 && "bad"],
  );
}

/** Leads from an empty server to its first delivered message, and gives nothing after that or on a server in use. */
function firstSteps() {
  const { topics, queues, subscriptions, jobs } = overview;
  const [topic] = topics.values();
  const isUsed = [...queues.values()].some((it) => it.counters.enqueued + depthOf(it) > 0);
  if (isUsed || jobs.size > 0 || topics.size > 1 || subscriptions.length > 1 || queues.size > 2) return null;
  const primary = { class: "primary" };
  const steps = [
    ["Create a topic", "Producers publish to it.", () => button("Create a topic", () => askToCreateTopic(), primary)],
    [
      "Subscribe a queue",
      "It gets a copy of each message.",
      () => button("Subscribe a queue", () => askToSubscribe(topic), primary),
    ],
    [
      "Publish a message",
      "Then find it in the queue.",
      () => h("a.button.primary", { href: href("topics", topic.id) }, "Publish a message"),
    ],
  ];
  const reached = topic ? 1 + subscriptions.length : 0;
  const step = ([title, text, control], at) =>
    h(
      "li",
      { class: at < reached ? "done" : at === reached && "current" },
      h("strong", title),
      h("p.muted", text),
      at === reached && control(),
    );
  const clients = [
    "Or point an SNS, SQS or OCI client at ",
    h("code", location.origin),
    ". To see a busy server, run ",
    h("code", "fanwise demo"),
    ".",
  ];
  return h(
    "section.panel",
    h("div.caption", h("strong", "Deliver a first message")),
    h("ol.steps", steps.map(step)),
    h("p.footnote", clients),
  );
}

export function mapPage(signal) {
  const [content, about] = [h("div.stack"), h("span")];
  const box = remembered(searchBox("Find by name", draw), "find", "map");
  function draw() {
    const isEmpty = overview.topics.size + overview.queues.size + overview.jobs.size === 0;
    const state = isEmpty ? "No topics or queues yet." : `${countedSince()}.`;
    box.hidden = isEmpty;
    update(about, `Where messages go, and where they wait. ${state}`);
    update(content, firstSteps(), !isEmpty && [totals(), drawLanes(box)]);
  }
  watch(signal, draw);
  const controls = [button("New topic", () => askToCreateTopic()), button("New queue", () => askToCreateQueue())];
  return [heading("Map", about, box, controls), content];
}
