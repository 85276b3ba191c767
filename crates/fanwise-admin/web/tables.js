// Tables, and the pages that are one long table.

import { h, update } from "./dom.js";
import { followList, overview } from "./overview.js";
import { button, empty, heading, matches, rangePager, searchBox } from "./parts.js";
import { draft, remembered } from "./session.js";

const PAGE_LENGTH = 100;

const collator = new Intl.Collator("en", { numeric: true });

/** Each column is a title, a function from item to cell, and perhaps a class. On a phone, each row is a card. */
export function table(columns, items, { title = ([text]) => text, sorted = () => null, footer } = {}) {
  const head = (column) => h("th", { class: column[2], scope: "col", "aria-sort": sorted(column) }, title(column));
  const row = (item) =>
    h(
      "tr",
      { "data-key": typeof item.id === "string" && item.id },
      columns.map(([text, cell, kind]) => h("td", { class: kind, "data-title": text }, cell(item))),
    );
  const content = h("table", h("thead", h("tr", columns.map(head))), h("tbody", items.map(row)));
  return h("div.panel", h("div.scrolls", content), footer);
}

/** Does for the jobs, which the overview has all of, what the server does for topics and queues. */
function pageOf(all, value, { search, descending, offset: wanted, limit }) {
  const compare = (a, b) => (typeof a === "string" ? collator.compare(a, b) : a - b);
  const found = all.filter((it) => matches(it.label, search));
  found.sort((a, b) => (descending ? -1 : 1) * compare(value(a), value(b)));
  const offset = wanted < found.length ? wanted : 0;
  return { found: found.length, offset, page: found.slice(offset, offset + limit).map((it) => it.id) };
}

/**
 * A page with a live table of one `kind` of resource, which a search narrows. `subtitle` and `none` are functions.
 * A column's fourth part is what to sort by: the server's name for it, or for jobs a function.
 */
export function listPage(signal, { title, subtitle, kind, columns, none, controls }) {
  const [content, about, view] = [h("div"), h("span"), draft("list", title)];
  const box = remembered(searchBox("Find by name"), "find", title);
  const current = () => ({ by: columns[0][0], descending: false, offset: 0, ...view.get() });
  function request() {
    const { by, descending, offset } = current();
    const [, , , sort] = columns.find(([text]) => text === by);
    return { list: kind, search: box.value, sort, descending, offset, limit: PAGE_LENGTH };
  }
  function show(changes) {
    view.set({ ...current(), offset: 0, ...changes });
    reload();
  }
  function draw() {
    const [{ by, descending }, all] = [current(), overview[kind]];
    const { found, offset, page } = kind === "jobs" ? pageOf([...all.values()], request().sort, request()) : overview;
    update(about, subtitle());
    if (!found) {
      const isSearch = (overview.totals[kind] ?? all.size) > 0;
      return update(content, h("div.panel", isSearch ? empty("Nothing matches", "Try a part of the name.") : none()));
    }
    const sort = (text, style) => show({ by: text, descending: text === by ? !descending : style === "number" });
    const options = {
      title: ([text, , style, sorts]) => (sorts ? button(text, () => sort(text, style)) : text),
      sorted: ([text]) => text === by && (descending ? "descending" : "ascending"),
      footer: rangePager(offset, PAGE_LENGTH, found, (to) => show({ offset: to })),
    };
    const items = page.map((id) => all.get(id));
    return update(content, table(columns, items, options));
  }
  const reload = followList(signal, kind === "jobs" ? () => ({}) : request, draw);
  box.addEventListener("input", () => show());
  return [heading(title, about, box, controls), content];
}
