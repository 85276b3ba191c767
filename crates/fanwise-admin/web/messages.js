// Lists of messages: a queue's contents, and a live tail.

import { messageButtons, searchButtons } from "./actions/messages.js";
import { get, repeat } from "./api.js";
import { h, update } from "./dom.js";
import { clock, count, counted, indented, moment, parsed } from "./format.js";
import { depthOf, overview, watchOne } from "./overview.js";
import { badge, button, empty, facts, failure, href, linkById, pager, searchBox } from "./parts.js";
import { draft, remembered } from "./session.js";

const PAGE_LENGTH = 50;
/** A search that reads more is not repeated each time the queue changes. */
const REPEATED_SCAN_MAX = 2000;
const TAIL_LENGTH = 100;
const PREVIEW_CHARS = 300;
const STATES = { in_flight: ["in flight", "info"], delayed: ["delayed"], gone: ["left the queue", "warn"] };

/** What was published, if the body is an SNS envelope. */
function wrapped({ body }) {
  const envelope = body.startsWith('{"Type":"Notification"') && parsed(body);
  return typeof envelope?.Message === "string" ? envelope.Message : null;
}

function contents(message, buttons) {
  const attributes = Object.entries(message.attributes).map(([name, { type, value }]) => [
    name,
    [h("code", value), " ", h("small", type)],
  ]);
  const [inner, source] = [wrapped(message), message.dead_letter_source];
  return h(
    "div.contents",
    h(
      "div",
      inner !== null && [h("h3", "Message in the envelope"), h("pre", indented(inner))],
      h("h3", message.truncated ? "Start of the body" : "Body"),
      h("pre", indented(message.body)),
    ),
    h(
      "div",
      attributes.length > 0 && [h("h3", "Attributes"), facts(...attributes)],
      h("h3", "Details"),
      facts(
        ["Id", h("code", message.id)],
        ["Arrived", moment(message.time)],
        ["Group", message.group],
        ["Subject", message.subject],
        ["Deduplication id", message.dedup_id && h("code", message.dedup_id)],
        ["Receives", message.receives],
        ["Hidden until", message.hidden_until && moment(message.hidden_until)],
        ["Expires", message.expires && moment(message.expires)],
        ["Failed in", source && linkById(source)],
      ),
      buttons && h("div.controls", buttons),
    ),
  );
}

/** A line that opens to the whole message, which is laid out only then. With its `queue`, it can be acted on. */
export function messageRow(message, { queue, showsState = Boolean(queue) } = {}) {
  const [state, preview] = [
    showsState && STATES[message.state],
    (wrapped(message) ?? message.body).slice(0, PREVIEW_CHARS),
  ];
  const buttons = () => queue && message.state !== "gone" && messageButtons(queue, { ...message, preview });
  const ontoggle = ({ target }) => target.children.length === 1 && target.append(contents(message, buttons()));
  return h(
    "details.message",
    { ontoggle, "data-key": message.position },
    h(
      "summary",
      h("time", clock(message.time)),
      message.group && h("span.group", message.group),
      h("code", preview),
      message.receives > 1 && badge(counted(message.receives, "receive"), "warn"),
      state && badge(...state),
    ),
  );
}

/** Changes whenever the queue's messages may have. */
const stateOf = ({ depth, counters }) => JSON.stringify([depth, counters]);

/** Pages through a queue, and keeps the page current. A search goes on by itself until it has a page, or is replaced. */
export function browser(queue, signal) {
  const [list, bulk, view] = [h("div.panel"), h("div.toolbar"), draft("browser", queue.id)];
  const search = remembered(searchBox("Search bodies, attributes and ids"), "search", queue.id);
  const group = remembered(searchBox(queue.api === "oci" ? "Channel" : "Group"), "group", queue.id);
  // `starts` has the cursor of this page, after those of the pages before it.
  let { query, starts } = view.get() ?? { query: {}, starts: [null] };
  let [current, page, run, seen, isCostly] = [queue, null, null, null, false];
  const isSearch = () => Boolean(query.search || query.group);

  function go(changes) {
    ({ query, starts } = { query, starts, ...changes });
    view.set({ query, starts });
    page = null;
    load();
  }

  /** A message that is open stays on the page after it has left the queue, since someone is reading it. */
  function withOpen(messages, cursor) {
    const open = new Set([...list.querySelectorAll(".message[open]")].map((it) => it.dataset.key));
    const present = new Set(messages.map((it) => it.position));
    const isGone = ({ position }) => !present.has(position) && (!cursor || BigInt(position) < BigInt(cursor));
    const gone = (page?.messages ?? []).filter((it) => open.has(it.position) && isGone(it));
    const all = [...gone.map((it) => ({ ...it, state: "gone" })), ...messages];
    return all.sort((a, b) => Number(BigInt(a.position) - BigInt(b.position)));
  }

  async function load() {
    const own = (run = {});
    const found = { messages: [], scanned: 0, cursor: starts.at(-1) };
    seen = stateOf(current);
    try {
      do {
        const limit = PAGE_LENGTH - found.messages.length;
        const part = await get(["queues", queue.id, "messages"], { ...query, cursor: found.cursor, limit });
        if (own !== run || signal.aborted) return;
        found.messages.push(...part.messages);
        Object.assign(found, { scanned: found.scanned + part.scanned, cursor: part.cursor });
        if (!page && found.cursor) update(list, empty("Searching", `${counted(found.scanned, "message")} so far`));
      } while (found.cursor && found.messages.length < PAGE_LENGTH && isSearch());
    } catch (error) {
      if (own !== run) return;
      [run, page, seen, isCostly] = [null, null, null, false];
      update(list, failure(error));
      return;
    }
    page = { ...found, count: found.messages.length, messages: withOpen(found.messages, found.cursor) };
    [run, isCostly] = [null, found.scanned > REPEATED_SCAN_MAX];
    if (!page.messages.length && starts.length > 1) go({ starts: starts.slice(0, -1) });
    else draw();
  }

  function nothing() {
    if (isSearch() && page.scanned) return empty("No message matches", `${counted(page.scanned, "message")} searched.`);
    const send = queue.api === "sqs" && h("a.button", { href: href("queues", queue.id, "send") }, "Send a message");
    return empty("No messages", "They appear here as they arrive. Looking takes nothing from the queue.", send);
  }

  function draw() {
    // A cluster's queue is read one shard after another.
    const order = overview.cluster ? "each group's oldest first" : "oldest first";
    const text = isSearch()
      ? `${counted(page.count, "message")} among ${count(page.scanned)} searched`
      : `${count(page.count)} of ${counted(Math.max(page.count, depthOf(current)), "message")}, ${order}`;
    const previous = starts.length > 1 && (() => go({ starts: starts.slice(0, -1) }));
    const next = page.cursor && (() => go({ starts: [...starts, page.cursor] }));
    const rows = page.messages.map((it) => messageRow(it, { queue: current }));
    update(list, rows.length ? [rows, pager(text, previous, next)] : nothing());
    const isOutdated = isCostly && seen !== stateOf(current);
    update(
      bulk,
      isOutdated && [h("span.warn", "The queue has changed since this search."), button("Search again", load)],
      isSearch() && page.count > 0 && searchButtons(current, query),
    );
  }

  function submit(event) {
    event.preventDefault();
    update(bulk);
    go({ query: { search: search.value.trim() || undefined, group: group.value.trim() || undefined }, starts: [null] });
  }

  watchOne(signal, "queues", queue, (now) => {
    current = now;
    if (!run && !isCostly && seen !== stateOf(now)) load();
    else if (page) draw();
  });
  for (const box of [search, group]) box.addEventListener("input", (event) => box.value || submit(event));
  group.classList.add("narrow");
  const form = h("form.toolbar", { onsubmit: submit }, search, group, h("button", "Search"));
  return h("div.stack", h("div.toolbar.apart", form, bulk), list);
}

/** Shows arrivals, newest first. It holds still while a message is open or has the focus. */
export function tail(steps, signal) {
  const [list, status] = [h("div.panel"), h("div.muted.grows")];
  const waiting = empty(
    "Waiting for messages",
    "They appear here as they arrive, even if a consumer deletes them at once.",
  );
  let [cursor, hasSkipped, isPaused] = [null, false, false];
  const onclick = () => {
    isPaused = !isPaused;
    pause.textContent = isPaused ? "Resume" : "Pause";
  };
  const pause = h("button", { type: "button", onclick }, "Pause");
  list.append(waiting);

  repeat(signal, 500, async () => {
    if (isPaused || list.querySelector("[open], :focus-visible")) {
      update(status, isPaused ? "Paused" : "Paused while you look at a message");
      return;
    }
    try {
      let page = await get([...steps, "tail"], { cursor, last: !cursor && 20, limit: TAIL_LENGTH });
      if (page.more) {
        // No one reads this fast, so the newest are worth more than the next.
        page = await get([...steps, "tail"], { last: TAIL_LENGTH, limit: TAIL_LENGTH });
        list.replaceChildren();
      }
      hasSkipped ||= page.missed > 0 || list.children.length === 0;
      cursor = page.cursor;
      if (page.messages.length) waiting.remove();
      list.prepend(...page.messages.reverse().map((it) => messageRow(it)));
      [...list.children].slice(TAIL_LENGTH).forEach((it) => it.remove());
      update(status, hasSkipped ? "Newest first. Some were left out, to keep up." : "Newest first. Nothing is taken.");
    } catch (error) {
      update(status, failure(error));
    }
  });
  return h("div.stack", h("div.toolbar", status, pause), list);
}
