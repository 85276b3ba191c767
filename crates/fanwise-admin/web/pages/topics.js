// The list of topics, and one topic: its subscriptions, its filter tester and its live tail.

import { askToCreateQueue } from "../actions/queues.js";
import { opening } from "../actions/settings.js";
import { askToEditSubscription, askToSubscribe, askToUnsubscribe, labelOf, nounOf } from "../actions/subscriptions.js";
import { askToCreateTopic, askToDeleteTopic, askToEditTopic } from "../actions/topics.js";
import { askToExport, askToImport } from "../actions/transfer.js";
import { get, post } from "../api.js";
import { composer } from "../composer.js";
import { h, update } from "../dom.js";
import { count, counted, moment, rate, span } from "../format.js";
import { graphs, sparkline } from "../graphs.js";
import { tail } from "../messages.js";
import { followList, overview, readersOf, watchOne } from "../overview.js";
import { badge, button, countedSince, empty, figures, heading, href, jobBadge, kindBadges, linkTo } from "../parts.js";
import { matches, rangePager, searchBox, subscriptionBadges, tabs, toned } from "../parts.js";
import { listPage } from "../tables.js";

const TABS = { test: "Publish and subscribe", live: "Live" };
const SUBSCRIPTIONS_A_PAGE = 20;

const COLUMNS = [
  ["Name", (it) => h("a", { href: href("topics", it.id), title: it.id }, it.label), "name", "name"],
  ["Kind", kindBadges, "badges"],
  ["Subscriptions", (it) => toned(it.subscription_count), "number", "subscriptions"],
  ["Published", (it) => toned(it.counters.published), "number", "published"],
  ["Dropped", (it) => toned(it.dropped, "warn"), "number", "dropped"],
  ["In", (it) => rate(it.rate_in), "number", "rate_in"],
  ["Jobs", (it) => readersOf(it).map((job) => h("a.listed", { href: href("jobs", job.name) }, job.name)), "names"],
  ["Last minute", (it) => sparkline(it.trend), "trend"],
];

export function topicsPage(signal) {
  const create = () => button("Create a topic", () => askToCreateTopic(), { class: "primary" });
  return listPage(signal, {
    title: "Topics",
    subtitle: () => `SNS topics and OCI queues. ${countedSince()}.`,
    columns: COLUMNS,
    kind: "topics",
    none: () => empty("No topics yet", "A topic copies each message to the queues that subscribe to it.", create()),
    controls: create(),
  });
}

function verdictBadge({ reached, dead_lettered: isDiverted }, isPublished) {
  if (reached) return badge(isPublished ? "reached" : "would reach", "good");
  return isDiverted ? badge("to dead letters", "warn") : badge(isPublished ? "not reached" : "would not reach");
}

function subscriptionItem(subscription, { verdict, isPublished, endpoint }) {
  const { id, name, queue, filter, raw, failure, dead_letter_queue: dead } = subscription;
  const isMissing = !overview.queues.has(queue) && !overview.partial;
  const small = (text, onclick) =>
    button(text, onclick, { class: "link", "aria-label": `${text} ${labelOf(subscription)}` });
  return h(
    "li",
    { "data-key": id },
    h(
      "div.title",
      linkTo(queue, h("strong", name), ["queues"]),
      subscriptionBadges(subscription),
      verdict && h("span.end", verdictBadge(verdict, isPublished)),
    ),
    endpoint && h("p", h("code", endpoint)),
    filter && h("p", h("code", filter.text), filter.kind === "body" && h("small", " on the body")),
    verdict?.reason && h("p.reason", verdict.reason),
    failure && h("p.bad", `The last post failed at ${moment(failure.time)}: ${failure.cause}.`),
    isMissing &&
      h(
        "p.bad",
        "The queue does not exist. ",
        button("Create it", () => askToCreateQueue(name), { class: "link" }),
      ),
    h(
      "div.title",
      h(
        "p.settings",
        !filter && h("span", "No filter"),
        id.startsWith("arn:") && h("span", raw ? "Raw" : "In an envelope"),
        dead && h("span", "Dead letters to ", linkTo(dead, dead.split(":").at(-1), ["queues"])),
      ),
      h(
        "span.end",
        small(
          "Edit",
          opening(() => askToEditSubscription(subscription)),
        ),
      ),
      // An OCI queue's primary group can only be disabled.
      id !== subscription.topic && small("Delete", () => askToUnsubscribe(subscription)),
    ),
  );
}

function jobItem(job) {
  const title = h(
    "div.title",
    h("a", { href: href("jobs", job.name) }, job.name),
    badge("SQL job", "info"),
    jobBadge(job),
  );
  return h("li", { "data-key": job.name }, title, h("p.settings", "Reads every message"));
}

/** The topic's subscriptions and jobs. Its `judge` shows the verdicts on a message, or with null removes them. */
function subscribers(signal, topic) {
  const [list, noun] = [h("div"), nounOf(topic)];
  const box = searchBox(`Find a ${noun}`, () => go(0));
  const add = (attributes) => button(`Add a ${noun}`, () => askToSubscribe(topic), attributes);
  const endpoints = new Map();
  // `judged` has each subscription as it was when its verdict was first shown.
  let [verdicts, isPublished, judged, offset] = [null, false, new Map(), 0];
  const go = (to) => ((offset = to), reload());

  /** With verdicts, the subscriptions that the message reaches come first, which the server's list cannot know. */
  function judgedPage() {
    const found = [...verdicts.values()].filter((it) => matches(it.name, box.value));
    const page = found.sort((a, b) => b.reached - a.reached).slice(offset, offset + SUBSCRIPTIONS_A_PAGE);
    return { found: found.length, offset, page: page.map((it) => it.id) };
  }

  function request() {
    const listed = { list: "subscriptions", topic: topic.id, search: box.value, offset, limit: SUBSCRIPTIONS_A_PAGE };
    return { ...listed, with: verdicts ? judgedPage().page : [] };
  }

  function hasChanged(subscription) {
    const routing = JSON.stringify({ ...subscription, failure: overview.queues.has(subscription.queue) });
    if (!judged.has(subscription.id)) judged.set(subscription.id, routing);
    return judged.get(subscription.id) !== routing;
  }

  /** The overview has only a URL's host. The rest may be a secret, which not every key may see. */
  function endpointOf({ id, queue }) {
    if (queue.startsWith("push:") && !endpoints.has(id)) {
      endpoints.set(id, null);
      const show = ({ settings }) => endpoints.set(id, settings.Endpoint) && draw();
      get(["subscriptions", id, "settings"]).then(show, () => null);
    }
    return endpoints.get(id);
  }

  function draw() {
    const [total, jobs] = [overview.topics.get(topic.id)?.subscription_count, readersOf(topic)];
    const present = (ids) => ids.map((id) => overview.subscriptions.get(id)).filter(Boolean);
    if (verdicts && (verdicts.size !== total || present(judgedPage().page).some(hasChanged))) verdicts = null;
    const { found, offset: start, page } = verdicts ? judgedPage() : overview;
    const item = (it) => subscriptionItem(it, { verdict: verdicts?.get(it.id), isPublished, endpoint: endpointOf(it) });
    const items = [...present(page).map(item), ...jobs.map(jobItem)];
    const none = empty(`No ${noun}s yet`, "Until it has one, its messages reach no queue.", add({ class: "primary" }));
    box.hidden = total <= SUBSCRIPTIONS_A_PAGE && !box.value;
    update(
      list,
      total + jobs.length ? h("ul.verdicts", items) : none,
      rangePager(start, SUBSCRIPTIONS_A_PAGE, found, go),
    );
  }

  function judge(all, published) {
    if (!all && !verdicts) return;
    [verdicts, isPublished, judged] = [all && new Map(all.map((it) => [it.id, it])), published, new Map()];
    if (!all) draw();
    go(0);
  }

  box.hidden = true;
  const reload = followList(signal, request, draw);
  const title = h("div.caption", h("strong", topic.api === "oci" ? "Consumer groups" : "Subscriptions"), box, add());
  return Object.assign(h("section.panel", title, list), { judge });
}

function publisher(signal, topic) {
  const list = subscribers(signal, topic);
  const check = async (message) => (await post(["topics", topic.id, "match"], message)).subscriptions;
  function reach(verdicts, isPublished) {
    const [reached, jobs] = [verdicts.filter((it) => it.reached).length, readersOf(topic).length];
    list.judge(verdicts, isPublished);
    return `${reached} of ${counted(verdicts.length, nounOf(topic))}${jobs ? ` and ${counted(jobs, "job")}` : ""}`;
  }
  const form = composer("topics", topic, {
    verb: "Publish",
    check,
    sent: (verdicts) => `Published to ${reach(verdicts, true)}`,
    async test(message) {
      const verdicts = await check(message);
      return () => h("p.notice", `It would reach ${reach(verdicts, false)}. Nothing was published.`);
    },
    outdated: () => list.judge(null),
  });
  return h("div.halves", form, list);
}

function summary(topic) {
  const { published, deduplicated, unmatched, undeliverable } = topic.counters;
  return [
    figures(
      ["In", rate(topic.rate_in)],
      ["Published", count(published)],
      ["Duplicates", count(deduplicated)],
      [`Reached no ${nounOf(topic)}`, count(unmatched), topic.dropped > undeliverable && "warn"],
      ["Undeliverable", count(undeliverable), undeliverable > 0 && "bad"],
    ),
    h("p.settings", h("span", countedSince()), topic.archive_ms && h("span", `Archive of ${span(topic.archive_ms)}`)),
  ];
}

export function topicPage(signal, topic, wanted) {
  const [top, figuresBox, tab] = [h("div"), h("div.summary"), wanted === "live" ? wanted : "test"];
  watchOne(signal, "topics", topic, (now) => {
    const controls = [
      button(
        "Edit",
        opening(() => askToEditTopic(now)),
      ),
      (now.archive_ms || now.api === "oci") && button("Export", () => askToExport("topics", now)),
      button("Import", () => askToImport("topics", now)),
      button("Delete", () => askToDeleteTopic(now), { class: "risky" }),
    ];
    update(top, heading([now.label, kindBadges(now)], h("code", now.id), controls));
    update(figuresBox, summary(now));
  });
  const labels = { depth: "In its queues", age: "Age of the oldest", in: "published", out: "consumed" };
  return [
    top,
    figuresBox,
    graphs(signal, ["topics", topic.id], labels),
    tabs(["topics", topic.id], TABS, tab),
    tab === "live" ? tail(["topics", topic.id], signal) : publisher(signal, topic),
  ];
}
