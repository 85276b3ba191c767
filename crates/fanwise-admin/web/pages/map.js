// The map: a lane for each topic, with what its messages reach and where they go when they fail.

import { askToCreateQueue } from "../actions/queues.js";
import { askToSubscribe } from "../actions/subscriptions.js";
import { askToCreateTopic } from "../actions/topics.js";
import { h, update } from "../dom.js";
import { count, counted, rate, short, span } from "../format.js";
import { sparkline } from "../graphs.js";
import { depthOf, followList, overview, triggersOf } from "../overview.js";
import { badge, button, countedSince, empty, figures, heading, href, jobBadge, kindBadges } from "../parts.js";
import { searchBox, subscriptionBadges, triggerBadge } from "../parts.js";
import { remembered } from "../session.js";
import { jobDrops } from "./jobs.js";

const BRANCHES_MAX = 150;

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
  const drops = topic.dropped;
  const node = card(
    "topics",
    topic,
    kindBadges(topic),
    stat(rate(topic.rate_in), "in"),
    drops > 0 && stat(short(drops), "dropped", "warn"),
  );
  node.append(sparkline(topic.trend));
  return node;
}

function queueCard(queue) {
  // An OCI queue's own drops are on its card, not on its primary group's.
  const [depth, drops] = [depthOf(queue), queue.dropped - (overview.topics.get(queue.id)?.dropped ?? 0)];
  return card(
    "queues",
    queue,
    [
      drops > 0 && badge(`${short(drops)} dropped`, "bad"),
      queue.blocked_groups > 0 && badge(`${short(queue.blocked_groups)} blocked`, "warn"),
      triggersOf(queue).map(triggerBadge),
    ],
    stat(short(depth), "queued"),
    stat(rate(queue.rate_in), "in"),
    stat(rate(queue.rate_out), "out"),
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
  return branch({ label, isFlowing: queue.rate_in > 0, target: queueCard(queue), after });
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
    stat(rate(job.rate_in), "in"),
    stat(span(job.watermark_delay_ms), "delay"),
    jobDrops(job) > 0 && stat(short(jobDrops(job)), "dropped", "warn"),
  );
  return branch({
    label: badge("SQL job", "info"),
    isFlowing: job.rate_in > 0,
    target,
    after: [...job.outputs.map(outputCard), deadLetterCard(job.dead_letter_queue_id)],
  });
}

function sourceCard(id) {
  if (overview.topics.has(id)) return topicCard(overview.topics.get(id));
  if (overview.queues.has(id)) return queueCard(overview.queues.get(id));
  const title = h("div.title", h("strong", id ?? "Direct senders"));
  return h("div.card.missing", title, !id && h("div.stats", "Queues with no topic"));
}

function lane({ source, subscriptions, jobs, queues, more }) {
  const topic = overview.topics.get(source);
  const branches = [
    ...subscriptions.map((id) => subscriptionBranch(overview.subscriptions.get(id))),
    ...jobs.map((name) => jobBranch(overview.jobs.get(name))),
    ...queues.map((id) => queueBranch(overview.queues.get(id))),
  ];
  const label = (topic ?? overview.queues.get(source))?.label ?? source ?? "Queues with no topic";
  const subscribe = button("Add a subscription", () => askToSubscribe(topic), { class: "link" });
  const all = h("a", { href: topic ? href("topics", topic.id) : href(source ? "jobs" : "queues") }, "them all");
  return h(
    "section.lane",
    { "aria-label": label, "data-key": source },
    sourceCard(source),
    h(
      "div.branches",
      branches,
      !branches.length && h("p.aside", "Its messages reach no queue. ", subscribe),
      more > 0 && h("p.aside", `${count(more)} more. Search, or see `, all, "."),
    ),
  );
}

function lanes() {
  const [drawn, hidden] = [overview.lanes.map(lane), overview.found - overview.lanes.length];
  if (!drawn.length) return h("div.panel", empty("Nothing matches", "Try a part of a topic's, queue's or job's name."));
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
        `${counted(hidden, "more row")}. Search, or see all `,
        h("a", { href: href("topics") }, "topics"),
        " and ",
        h("a", { href: href("queues") }, "queues"),
        ".",
      ),
  );
}

function totals() {
  const { rate_in: published, rate_out: consumed, blocked_groups: blocked, dead_letters: dead } = overview.totals;
  return figures(
    ["Published", rate(published)],
    ["Consumed", rate(consumed)],
    ["Queued", short(overview.totals.queued)],
    ["Oldest message", span(overview.totals.oldest_age_ms)],
    ["Blocked groups", short(blocked), blocked > 0 && "warn"],
    ["Dead letters", short(dead), dead > 0 && "bad"],
  );
}

/** Leads from an empty server to its first delivered message, and gives nothing after that or on a server in use. */
function firstSteps() {
  const { topics, queues, subscriptions, enqueued, queued, dead_letters: dead } = overview.totals;
  const [topic] = overview.topics.values();
  const isUsed = enqueued + queued + dead + overview.jobs.size > 0;
  if (isUsed || topics > 1 || subscriptions > 1 || queues > 2) return null;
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
  const reached = topic ? 1 + subscriptions : 0;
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
  const box = remembered(searchBox("Find by name"), "find", "map");
  function draw() {
    const isEmpty = overview.totals.topics + overview.totals.queues + overview.jobs.size === 0;
    const state = isEmpty ? "No topics or queues yet." : `${countedSince()}.`;
    box.hidden = isEmpty;
    update(about, `Where messages go, and where they wait. ${state}`);
    update(content, (isEmpty || !box.value) && firstSteps(), !isEmpty && [totals(), lanes()]);
  }
  const request = () => ({ list: "map", search: box.value, limit: BRANCHES_MAX });
  box.addEventListener("input", followList(signal, request, draw));
  const controls = [button("New topic", () => askToCreateTopic()), button("New queue", () => askToCreateQueue())];
  return [heading("Map", about, box, controls), content];
}
