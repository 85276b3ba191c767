// Dialogs, the forms in them, and the note that says what was done.

import { forgetUnanswered } from "./api.js";
import { h, update } from "./dom.js";
import { attempt, button, failure } from "./parts.js";
import { draft } from "./session.js";

const ANNOUNCED_MS = 10_000;
const SUGGESTED_MAX = 50;

let announced = null;

export function announce(...content) {
  const box = document.getElementById("announcement");
  clearTimeout(announced);
  announced = setTimeout(() => box.replaceChildren(), ANNOUNCED_MS);
  box.replaceChildren(h("p", content));
}

/**
 * Asks before `action` runs, and stays open if it fails. The action gets `show` for its progress and a `signal` that
 * aborts when the dialog closes. If it gives content, the dialog ends with that instead of closing.
 * `prepare` gets the same, and runs first: until it has, the dialog cannot be confirmed.
 */
export function ask({ title, content, verb, tone = "primary", prepare, action, explain, onCancel }) {
  const [outcome, closed] = [h("div", { role: "status" }), new AbortController()];
  const context = { show: (...it) => update(outcome, it), signal: closed.signal };
  const run = async () => {
    update(outcome);
    const end = await action(context);
    if (!end) return dialog.close();
    cancel.textContent = "Close";
    form.replaceChildren(h("h2", title), h("div.stack", { role: "status" }, end), h("div.controls", cancel));
    return cancel.focus();
  };
  const confirm = h("button", { class: tone, disabled: Boolean(prepare) }, verb);
  const cancel = button("Cancel", () => {
    onCancel?.();
    dialog.close();
  });
  const onsubmit = attempt(outcome, run, explain);
  const form = h("form.stack", { onsubmit }, h("h2", title), content, outcome, h("div.controls", cancel, confirm));
  const onclose = () => {
    closed.abort();
    forgetUnanswered();
    dialog.remove();
  };
  const dialog = h("dialog", { "aria-label": title, onclose }, form);
  document.body.append(dialog);
  dialog.showModal();
  if (prepare) attempt(outcome, async () => (confirm.disabled = (await prepare(context)) === false))();
}

/**
 * An input that suggests the labels of what `items` finds for its text. It keeps those as `found`, which is null while
 * it waits for them, and then sends the event "found".
 */
export function picker(items, attributes) {
  const list = h("datalist", { id: `list-${Math.random()}` });
  const input = h("input", { list: list.id, autocomplete: "off", spellcheck: "false", ...attributes });
  async function suggest() {
    const text = input.value;
    input.found = null;
    // The name can be typed without suggestions too.
    const found = await items(text.trim()).catch(() => null);
    if (!found || input.value !== text) return;
    input.found = found;
    update(
      list,
      found.slice(0, SUGGESTED_MAX).map((it) => h("option", { value: it.label })),
    );
    input.dispatchEvent(new Event("found"));
  }
  for (const event of ["focus", "input"]) input.addEventListener(event, suggest);
  // By then the caller has given it its first text.
  queueMicrotask(() => input.value && suggest());
  return [input, list];
}

function control({ type, choices, items, placeholder, isRequired }) {
  const attributes = { placeholder, required: isRequired, spellcheck: "false", autocomplete: "off" };
  if (items) return picker(items, attributes);
  if (choices) return [h("select", ...Object.entries(choices).map(([value, text]) => h("option", { value }, text)))];
  if (type === "code") return [h("textarea.code", { rows: 3, ...attributes })];
  return [h("input", { type, ...attributes })];
}

function formField(spec, value) {
  const [input, list] = control(spec);
  const [isFlag, hint] = [spec.type === "checkbox", h("small", { id: `hint-${spec.name}` })];
  input[isFlag ? "checked" : "value"] = value;
  input.setAttribute("aria-describedby", hint.id);
  const label = isFlag ? h("label.flag", input, spec.label) : h("label.field", h("span", spec.label), input);
  const node = h("div.setting", { class: spec.isHalf && "half" }, label, list, hint);
  return { spec, input, hint, node, read: () => (isFlag ? input.checked : input.value.trim()) };
}

/**
 * A dialog of fields, which keeps what was typed until it is confirmed or cancelled.
 *
 * A field has a `name` and a `label`, and perhaps a `type`, `choices`, `items` to pick from, or a `placeholder`. Its
 * `hint` and `when` may be functions of all values, and a hint also gets the items found. `isRare` puts it under "More
 * settings". An error that matches its name or its `blame` marks it. `action` gets the values of the fields that are
 * shown, and those of them that changed.
 */
export function askFor({ title, subject = "", intro, fields: specs, initial = {}, verb, tone, action }) {
  const typed = draft("form", title, subject);
  const first = (it) => initial[it.name] ?? (it.type === "checkbox" ? false : (Object.keys(it.choices ?? {})[0] ?? ""));
  const fields = specs.filter(Boolean).map((it) => formField(it, typed.get()?.[it.name] ?? first(it)));
  const valuesOf = (some) => Object.fromEntries(some.map((it) => [it.spec.name, it.read()]));
  const shown = () => fields.filter((it) => !it.node.hidden);
  const changed = (some) => some.filter((it) => it.read() !== first(it.spec));
  const nodes = (isRare) => fields.filter((it) => Boolean(it.spec.isRare) === isRare).map((it) => it.node);
  const rare = h("details.rare", h("summary", "More settings"), h("div.settings-form", nodes(true)));

  function advise({ spec, input, hint }) {
    update(hint, typeof spec.hint === "function" ? spec.hint(valuesOf(fields), input.found) : spec.hint);
  }
  function arrange() {
    const values = valuesOf(fields);
    fields.forEach(advise);
    for (const { spec, node, input } of fields) {
      node.hidden = input.disabled = spec.when?.(values) === false;
      input.ariaInvalid = null;
    }
    rare.hidden = nodes(true).every((it) => it.hidden);
  }
  function explain(error) {
    const isNamed = ({ spec }) =>
      new RegExp(`\\b${spec.name}\\b`).test(error.message) || spec.blame?.test(error.message);
    const blamed = shown().findLast(isNamed);
    if (blamed) {
      rare.open ||= blamed.spec.isRare;
      blamed.input.ariaInvalid = "true";
      blamed.input.focus();
    }
    return failure(error);
  }
  const oninput = () => {
    arrange();
    typed.set(valuesOf(changed(fields)));
  };
  fields.forEach((it) => it.input.addEventListener("found", () => advise(it)));
  arrange();
  ask({
    title,
    content: [intro && h("p.muted", intro), h("div.stack", { oninput }, h("div.settings-form", nodes(false)), rare)],
    verb,
    tone,
    explain,
    onCancel: typed.clear,
    async action(context) {
      const end = await action(valuesOf(shown()), valuesOf(changed(shown())), context);
      typed.clear();
      return end;
    },
  });
}
