// A box for SQL or a job's files, with line numbers, since errors name lines.

import { h } from "./dom.js";

const ROWS_MIN = 7;

/** Gives the node, with the `input` in it, `set` to change its text, and `mark` to point at a line. */
export function editor(label, text, { oninput, onRun }) {
  const numbers = h("pre.numbers", { "aria-hidden": "true" });
  const input = h("textarea.code", { spellcheck: "false", wrap: "off", autocapitalize: "off", "aria-label": label });

  function number(marked) {
    const lines = input.value.split("\n").length;
    input.rows = Math.max(ROWS_MIN, lines + 1);
    numbers.replaceChildren(
      ...Array.from({ length: lines }, (_, at) => (at + 1 === marked ? h("b.bad", `${at + 1}\n`) : `${at + 1}\n`)),
    );
  }

  function mark(line) {
    const before = input.value.split("\n").slice(0, line - 1);
    const start = before.reduce((sum, it) => sum + it.length + 1, 0);
    number(line);
    input.focus();
    input.setSelectionRange(start, start);
  }

  function set(value) {
    input.value = value;
    number();
  }

  input.oninput = () => {
    number();
    oninput(input.value);
  };
  input.onkeydown = (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) onRun(event);
  };
  set(text);
  return Object.assign(h("div.editor", numbers, input), { input, mark, set });
}
