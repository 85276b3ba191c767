// The list of queues, and one queue: its messages, why it waits, and what can be done to it.

import { askToCreateQueue, askToDeleteQueue, askToEditQueue, askToPurge } from "../actions/queues.js";
import { askToRedrive, redrives } from "../actions/redrive.js";
import { opening } from "../actions/settings.js";
import { askToEditSubscription } from "../actions/subscriptions.js";
import { askToExport, askToImport } from "../actions/transfer.js";
import { composer } from "../composer.js";
import { h, update } from "../dom.js";
import { bytes, count, counted, moment, rate, span } from "../format.js";
import { graphs } from "../graphs.js";
import { browser, tail } from "../messages.js";
import { overview, readersOf, triggersOf, watchOne } from "../overview.js";
import { badge, button, countedSince, empty, figures, heading, href, kindBadges, linkTo } from "../parts.js";
import { subscriptionBadges, tabs, toned, triggerBadge } from "../parts.js";
import { listPage, table } from "../tables.js";
import { diagnosis } from "./blocked.js";

/** The subscription that a consumer group's or HTTP endpoint's queue is part of. */
const ownerOf = (queue) => (queue.api === "sqs" ? undefined : queue.feeds[0]);

const badges = (it) => [
  kindBadges(it),
  it.takes_dead_letters && badge("dead letters"),
  ownerOf(it) && subscriptionBadges(ownerOf(it)),
  triggersOf(it).map(triggerBadge),
];

const figure = (title, sort, read, tone) => [title, (it) => toned(read(it), tone?.(it)), "number", sort];

const COLUMNS = [
  ["Name", (it) => h("a", { href: href("queues", it.id), title: it.id }, it.label), "name", "name"],
  ["Kind", badges, "badges"],
  figure(
    "Waiting",
    "waiting",
    (it) => it.depth.visible,
    (it) => it.takes_dead_letters && "bad",
  ),
  figure("In flight", "in_flight", (it) => it.depth.in_flight),
  figure("Delayed", "delayed", (it) => it.depth.delayed),
  ["Blocked", (it) => toned(it.blocked_groups, "warn"), "number", "blocked"],
  ["Dropped", (it) => toned(it.dropped, "bad"), "number", "dropped"],
  ["Oldest", (it) => span(it.oldest_age_ms), "number", "oldest"],
  ["In", (it) => rate(it.rate_in), "number", "rate_in"],
  ["Out", (it) => rate(it.rate_out), "number", "rate_out"],
];

const TRIGGER_COLUMNS = [
  ["Trigger", (it) => [it.name, " ", it.backing_off && badge("backing off", "bad")], "name"],
  ["Posts to", (it) => h("code", it.endpoint), "prose"],
  ["Open calls", (it) => `${it.open_calls} of ${it.concurrency}`, "number"],
  ["Handled", (it) => count(it.counters.handled_messages), "number"],
  ["Failed", (it) => toned(it.counters.failed_messages, "warn"), "number"],
  ["Last failure", ({ last_failure: it }) => it && `${span(overview.now - it.time_ms)} ago: ${it.cause}`, "prose"],
];

export function queuesPage(signal) {
  const create = () => button("Create a queue", () => askToCreateQueue(), { class: "primary" });
  return listPage(signal, {
    title: "Queues",
    subtitle: () =>
      `SQS queues, OCI consumer groups and HTTP deliveries. Drops are ${countedSince().replace("C", "c")}.`,
    columns: COLUMNS,
    kind: "queues",
    none: () => empty("No queues yet", "A queue holds messages until a consumer deletes them.", create()),
    controls: create(),
  });
}

function deadLetterRule({ dead_letter: rule }) {
  const name = rule.queue.split(":").at(-1);
  const missing = overview.partial ? name : h("span.bad", `${name}, which does not exist`);
  return h("span", `After ${counted(rule.max_receives, "receive")} to `, linkTo(rule.queue, missing, ["queues"]));
}

function summary(queue) {
  const { depth, counters, feeds, subscription_count: fed } = queue;
  const [whole, failure] = [overview.topics.get(queue.id), ownerOf(queue)?.failure];
  const counts = { ...counters, "taken by no consumer group": whole?.counters.unmatched };
  const shown = Object.entries(counts).filter(([name, value]) => value || name === "enqueued");
  const blocked = `${count(queue.blocked_groups)} of ${count(queue.groups)}`;
  return [
    figures(
      ["Waiting", count(depth.visible)],
      ["In flight", count(depth.in_flight)],
      ["Delayed", count(depth.delayed)],
      ["Oldest", span(queue.oldest_age_ms)],
      queue.fifo && ["Blocked groups", blocked, queue.blocked_groups > 0 && "warn"],
      ["In", rate(queue.rate_in)],
      ["Out", rate(queue.rate_out)],
    ),
    h(
      "p.settings",
      h("span", bytes(depth.bytes)),
      h("span", `Visibility ${span(queue.visibility_ms)}`),
      h("span", `Retention ${span(queue.retention_ms)}`),
      queue.dead_letter && deadLetterRule(queue),
      feeds.map((it) => h("span", "From ", linkTo(it.topic))),
      fed > feeds.length && h("span", `and ${counted(fed - feeds.length, "more topic")}`),
      readersOf(queue).map((it) => h("span", "Read by the job ", h("a", { href: href("jobs", it.name) }, it.name))),
    ),
    h(
      "p.settings",
      `${countedSince()}: `,
      shown.map(([name, value]) => `${count(value)} ${name.replace("_", "-")}`).join(", "),
    ),
    failure && h("p.notice.bad", `The last post failed at ${moment(failure.time)}: ${failure.cause}.`),
    triggersOf(queue).length > 0 && table(TRIGGER_COLUMNS, triggersOf(queue)),
  ];
}

function controls(queue, started) {
  const [isSqs, owner] = [queue.api === "sqs", ownerOf(queue)];
  return [
    isSqs &&
      button(
        "Edit",
        opening(() => askToEditQueue(queue)),
      ),
    owner &&
      button(
        "Edit",
        opening(() => askToEditSubscription(owner)),
      ),
    queue.api !== "http" && button("Redrive", () => askToRedrive(queue, started)),
    button("Export", () => askToExport("queues", queue)),
    isSqs && button("Import", () => askToImport("queues", queue)),
    button("Purge", () => askToPurge(queue), { class: "risky" }),
    isSqs && button("Delete", () => askToDeleteQueue(queue), { class: "risky" }),
  ];
}

export function queuePage(signal, queue, wanted) {
  const [top, figuresBox, moves] = [h("div"), h("div.summary"), redrives(signal, queue)];
  const labels = {
    messages: "Messages",
    live: "Live",
    why: "Why it waits",
    ...(queue.api === "sqs" && { send: "Send" }),
  };
  const views = {
    messages: () => browser(queue, signal),
    live: () => tail(["queues", queue.id], signal),
    why: () => diagnosis(queue, signal),
    send: () => h("div.halves", composer("queues", queue, { verb: "Send", sent: () => "Sent" })),
  };
  const tab = Object.hasOwn(labels, wanted) ? wanted : "messages";
  watchOne(signal, "queues", queue, (now) => {
    update(top, heading([now.label, badges(now)], h("code", now.id), controls(now, moves.reload)));
    update(figuresBox, summary(now));
  });
  return [
    top,
    figuresBox,
    graphs(signal, ["queues", queue.id], { depth: "Depth", age: "Age of the oldest", in: "in", out: "out" }),
    moves.nodes,
    tabs(["queues", queue.id], labels, tab),
    views[tab](),
  ];
}
