// The map: a lane for each topic, with what its messages reach and where they go when they fail.

import { h, update } from "../dom.js";
import { count, counted, rate, short, span } from "../format.js";
import { depthOf, dropsOf, overview, sum, triggersOf, watch } from "../overview.js";
import { badge, empty, figures, heading, href, jobBadge, kindBadges, matches, searchBox, sparkline, triggerBadge } from "../parts.js";

const BRANCHES_MAX = 150;
const LANE_BRANCHES_MAX = 25;

const stat = (value, label, tone) => h("span", { class: tone }, h("b", value), " ", label);

function card(kind, it, badges, ...stats) {
  return h(
    "a.card",
    { class: kind, href: href(kind, it.id) },
    h("div.title", h("strong", { title: it.name }, it.name), badges),
    h("div.stats", stats),
  );
}

function topicCard(topic) {
  const drops = dropsOf(topic);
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
  const [depth, drops] = [depthOf(queue), dropsOf(queue)];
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

function outputCard({ name, kind, written, target_id: target }) {
  const section = ["topics", "queues"].find((it) => overview[it].has(target));
  const stats = stat(short(written), written === 1 ? "row" : "rows");
  if (section) return card(section, overview[section].get(target), badge(kind), stats);
  return h("div.card", h("div.title", h("strong", name), badge(kind)), h("div.stats", stats));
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

function queueBranch(queue, label) {
  const after = [deadLetterCard(queue.dead_letter?.queue)];
  return branch({ label, isFlowing: queue.rateIn > 0, target: queueCard(queue), after });
}

function subscriptionBranch({ name, queue: id, filter, live }) {
  const queue = overview.queues.get(id);
  const label = live ? filter && h("code.filter", { title: filter.text }, filter.text) : badge("paused", "warn");
  if (queue) return queueBranch(queue, label);
  const target = h(
    "div.card.missing",
    h("div.title", h("strong", name)),
    overview.partial
      ? h("div.stats", "Not visible to this key")
      : h("div.stats.bad", "The queue does not exist"),
  );
  return branch({ label, target, after: [] });
}

function jobBranch(job) {
  const target = card(
    "jobs",
    job,
    jobBadge(job),
    stat(short(job.backlog), "unread"),
    stat(rate(job.rateIn), "in"),
    stat(span(job.watermark_delay_ms), "delay"),
    job.counts.dropped > 0 && stat(short(job.counts.dropped), "dropped", "warn"),
  );
  return branch({
    label: badge("SQL job", "info"),
    isFlowing: job.rateIn > 0,
    target,
    after: job.outputs.map(outputCard),
  });
}

/** Each has a name, a function that draws its source, and branches that each have a name and such a function. */
function lanes() {
  const { topics, queues, jobs, subscriptions, deadLetterQueues } = overview;
  const all = new Map(
    [...topics.values()].map((it) => [it.id, { name: it.name, source: () => topicCard(it), branches: [] }]),
  );
  const placed = new Set();
  const place = (queue) => placed.add(queue?.id).add(queue?.dead_letter?.queue);
  for (const it of subscriptions) {
    const queue = queues.get(it.queue);
    // The primary group of an OCI queue is often turned off for good.
    if (it.live || it.queue !== it.topic || !queue || depthOf(queue) > 0) {
      all.get(it.topic)?.branches.push({ name: queue?.name ?? it.name, draw: () => subscriptionBranch(it) });
    }
    place(queue);
  }
  for (const job of jobs.values()) {
    for (const id of new Set(job.inputs.map((it) => it.source_id))) {
      const queue = queues.get(id);
      if (queue && !all.has(id)) all.set(id, { name: queue.name, source: () => queueCard(queue), branches: [] });
      all.get(id)?.branches.push({ name: job.name, draw: () => jobBranch(job) });
      placed.add(id);
    }
  }
  const rest = [...queues.values()].filter((it) => !placed.has(it.id));
  rest.forEach((it) => placed.add(it.dead_letter?.queue));
  const isWorthShowing = (it) =>
    !deadLetterQueues.has(it.id) || it.dead_letter || (!placed.has(it.id) && depthOf(it) > 0);
  const branches = rest.filter(isWorthShowing).map((it) => ({ name: it.name, draw: () => queueBranch(it) }));
  const source = () =>
    h("div.card.missing", h("div.title", h("strong", "Direct senders")), h("div.stats", "Queues with no topic"));
  return [...all.values(), ...(branches.length ? [{ name: "", source, branches }] : [])];
}

function drawLanes(box) {
  const drawn = [];
  let [room, hidden] = [BRANCHES_MAX, 0];
  for (const { name, source, branches } of lanes()) {
    const wanted = branches.filter((it) => matches(box, name, it.name));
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
        { "aria-label": name || "Queues with no topic" },
        source(),
        h(
          "div.branches",
          shown,
          !shown.length && h("p.aside", "No subscriptions: its messages reach no queue."),
          left > 0 && h("p.aside", `${count(left)} more. Search to find them.`),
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
    hidden > 0 && h("p.footnote", `${counted(hidden, "more topic")}. Search to find them.`),
  );
}

function totals() {
  const [topics, queues] = [[...overview.topics.values()], [...overview.queues.values()]];
  const isDead = (it) => overview.deadLetterQueues.has(it.id);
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

export function mapPage(signal) {
  const content = h("div.stack");
  const box = searchBox("Find by name", draw);
  function draw() {
    const advice = [
      "Create one with an SNS, SQS or OCI client at ",
      h("code", location.origin),
      ", or run ",
      h("code", "fanwise demo"),
      " to see a busy server.",
    ];
    const isEmpty = overview.topics.size + overview.queues.size === 0;
    update(content, isEmpty ? h("div.panel", empty("No topics or queues yet", advice)) : [totals(), drawLanes(box)]);
  }
  watch(signal, draw);
  return [heading("Map", "Where messages go, and where they wait.", box), content];
}
