// FIFO groups that wait behind a message: for the whole server, and for one queue.

import { get, latest, repeat } from "../api.js";
import { h, update } from "../dom.js";
import { count, counted, span } from "../format.js";
import { messageRow } from "../messages.js";
import { depthOf, followList, overview } from "../overview.js";
import { badge, empty, failure, heading, href, rangePager, searchBox } from "../parts.js";
import { remembered } from "../session.js";

const QUEUES_A_PAGE = 10;
const GROUPS_A_SECTION = 5;
const GROUPS_A_PAGE = 20;
/** The server ranks no more. */
const GROUPS_MAX = 5000;
const REFRESH_MS = 1000;

function groupItem(queue, { name, depth, head, blocked, reason }, now) {
  const left = blocked && head && span(Math.ceil((Date.parse(head.hidden_until) - Date.parse(now)) / 1000) * 1000);
  return h(
    "li",
    { "data-key": name || "no group", "data-group": name },
    h(
      "div.title",
      h("strong", name),
      head && h("span.muted", `${counted(depthOf({ depth }) - 1, "message")} behind the first`),
      left && badge(`frees in ${left}`, head.receives > 1 ? "warn" : "info"),
    ),
    h("p.muted", reason),
    head && messageRow({ ...head, group: null }, { queue, showsState: false }),
  );
}

/** Asks why a queue waits, and gives the answer with a `list`. A group whose message is open in `node` stays in it. */
async function diagnose(queue, query, node) {
  const ask = (it) => get(["queues", queue.id, "why"], it);
  const why = await ask(query);
  const open = [...(node?.querySelectorAll("[data-group]:has([open])") ?? [])].map((it) => it.dataset.group);
  for (const group of query.group ? [] : open) {
    if (!why.groups.some((it) => it.name === group)) why.groups.unshift(...(await ask({ group })).groups);
  }
  const items = why.groups.map((it) => groupItem(overview.queues.get(queue.id) ?? queue, it, why.now));
  return { ...why, list: items.length > 0 && h("ul.groups", items) };
}

/** Gives a function that draws what `read` gives. */
const drawing = (content, read) => latest(read, (fresh, error) => update(content, error ? failure(error) : fresh));

export function diagnosis(queue, signal) {
  const content = h("div");
  const label = queue.api === "oci" ? "Ask about one channel" : "Ask about one group";
  const box = remembered(searchBox(label), "why", queue.id);
  let offset = 0;
  const go = (to) => ((offset = to), draw());
  const draw = drawing(content, async () => {
    const group = box.value.trim();
    const why = await diagnose(queue, { group, offset: !group && offset, limit: GROUPS_A_PAGE }, content);
    if (offset >= why.blocked_groups) offset = 0;
    const findings = why.findings.map((it) => h("p", it));
    const pages = !group && rangePager(offset, GROUPS_A_PAGE, Math.min(why.blocked_groups, GROUPS_MAX), go);
    return h("div.panel", h("div.findings", findings), why.list, pages);
  });
  box.addEventListener("input", draw);
  repeat(signal, REFRESH_MS, draw);
  return h("div.stack", h("div.toolbar", box), content);
}

export function blockedPage(signal) {
  const [content, box] = [h("div.stack"), remembered(searchBox("Find a queue"), "find", "blocked")];
  let offset = 0;
  const go = (to) => ((offset = to), reload());
  async function section(queue) {
    const shown = [...content.children].find((it) => it.dataset.key === queue.id);
    const why = await diagnose(queue, { limit: GROUPS_A_SECTION }, shown);
    const all = href("queues", queue.id, "why");
    const more = why.blocked_groups > GROUPS_A_SECTION && h("a", { href: all }, `See all ${count(why.blocked_groups)}`);
    const title = h(
      "div.caption",
      h("a", { href: all }, queue.label),
      h("span.muted", `${count(why.blocked_groups)} blocked`),
    );
    return why.list && h("section.panel", { "data-key": queue.id }, title, why.list, more && h("p.footnote", more));
  }
  function request() {
    const open = [...content.querySelectorAll("section:has([open])")].map((it) => it.dataset.key);
    const order = { sort: "oldest", descending: true, offset, limit: QUEUES_A_PAGE };
    return { list: "blocked", search: box.value, with: open, ...order };
  }
  const draw = drawing(content, async () => {
    const { page, queues, found, offset: start } = overview;
    const sections = (await Promise.all(page.map((id) => section(queues.get(id))))).filter(Boolean);
    if (sections.length) return [sections, rangePager(start, QUEUES_A_PAGE, found, go)];
    const title = box.value.trim() ? "No group is blocked in such a queue" : "No group is blocked";
    return h("div.panel", empty(title, "A FIFO group appears here while its first message is in flight or delayed."));
  });
  const reload = followList(signal, request, draw);
  box.addEventListener("input", () => go(0));
  const subtitle = "A FIFO group hands out nothing more until its first message is deleted or comes back.";
  return [heading("Blocked groups", subtitle, box), content];
}
