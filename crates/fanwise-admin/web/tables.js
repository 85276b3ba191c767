// Tables, and the pages that are one long table.

import { h, update } from "./dom.js";
import { compare, watch } from "./overview.js";
import { button, empty, heading, matches, rangePager, searchBox } from "./parts.js";
import { draft, remembered } from "./session.js";

const PAGE_LENGTH = 100;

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

/**
 * A page with a live table that a search narrows. A column's fourth part gives the value to sort by.
 * `subtitle`, `items` and `none` are functions, and `none` gives what to show while there are no items.
 */
export function listPage(signal, { title, subtitle, columns, items, none, controls }) {
  const [content, about, view] = [h("div"), h("span"), draft("list", title)];
  const box = remembered(searchBox("Find by name"), "find", title);
  box.addEventListener("input", () => show({ start: 0 }));
  const current = () => ({ by: columns[0][0], sign: 1, start: 0, ...view.get() });
  function show(changes) {
    view.set({ ...current(), ...changes });
    draw();
  }
  function draw() {
    const [{ by, sign, start: wanted }, all] = [current(), items()];
    update(about, subtitle());
    const found = all.filter((it) => matches(box, it.label));
    if (!found.length) {
      return update(content, h("div.panel", all.length ? empty("Nothing matches", "Try a part of the name.") : none()));
    }
    const value = columns.find(([text]) => text === by)[3];
    found.sort((a, b) => sign * compare(value(a), value(b)));
    const start = wanted < found.length ? wanted : 0;
    const sort = (text, kind) => show({ by: text, sign: text === by ? -sign : kind === "number" ? -1 : 1, start: 0 });
    const options = {
      title: ([text, , kind, sorts]) => (sorts ? button(text, () => sort(text, kind)) : text),
      sorted: ([text]) => text === by && (sign > 0 ? "ascending" : "descending"),
      footer: rangePager(start, PAGE_LENGTH, found.length, (to) => show({ start: to })),
    };
    return update(content, table(columns, found.slice(start, start + PAGE_LENGTH), options));
  }
  watch(signal, draw);
  return [heading(title, about, box, controls), content];
}
