// The form for a message. It keeps what was typed, and sends one message however often its button is pressed.

import { change, randomId } from "./api.js";
import { h, update } from "./dom.js";
import { catchUp } from "./overview.js";
import { attempt, button, failure, field } from "./parts.js";
import { draft } from "./session.js";

const TYPES = ["String", "Number", "String.Array", "Binary"];

function attributeRow([name, type, value], isOci, removed) {
  const controls = [
    h("input", { placeholder: "Name", "aria-label": "Attribute name" }),
    h("select", { "aria-label": "Attribute type", hidden: isOci }, ...TYPES.map((it) => h("option", it))),
    h("input", { placeholder: "Value", "aria-label": "Attribute value" }),
  ];
  [name, type, value].forEach((text, at) => (controls[at].value = text));
  const remove = () => {
    row.remove();
    removed();
  };
  const row = h("div.attribute", controls, button("×", remove, { class: "quiet", "aria-label": "Remove attribute" }));
  return row;
}

/**
 * `check` is given each message before it is sent, and `sent` what `check` gave, for the words on where it went.
 * With `test`, the form has a second button, which shows what that gives. `outdated` is called when earlier results are.
 */
export function composer(section, target, { verb, check, sent, test, outdated }) {
  const [stored, isOci] = [draft("message", section, target.id), target.api === "oci"];
  const typed = stored.get() ?? { attributes: [["", "String", ""]] };
  const inputs = {
    body: h("textarea.code", { rows: 7, spellcheck: "false", placeholder: '{"hello": "world"}' }),
    group: h("input", { placeholder: target.fifo ? "Required" : "Optional" }),
    dedup_id: h("input", { placeholder: "A new one" }),
    subject: h("input", { placeholder: "Optional" }),
  };
  for (const [name, input] of Object.entries(inputs)) input.value = typed[name] ?? "";
  const [rows, outcome] = [h("div.stack.tight"), h("div", { role: "status" })];
  const submit = h("button.primary", { type: "button" }, verb);
  // It stands for this one message until the server has answered for it.
  let [token, tries, edits] = [typed.token ?? randomId(), 0, 0];

  const attributes = () => [...rows.children].map((row) => [...row.children].slice(0, 3).map((it) => it.value));
  const texts = () => Object.fromEntries(Object.entries(inputs).map(([name, input]) => [name, input.value]));
  const store = () => stored.set({ ...texts(), attributes: attributes(), token });

  function edited() {
    [token, edits, submit.disabled] = [randomId(), edits + 1, false];
    store();
    inputs.group.ariaInvalid = null;
    update(outcome);
    outdated?.();
  }

  function addAttribute(values) {
    const removed = () => {
      edited();
      add.focus();
    };
    return rows.appendChild(attributeRow(values, isOci, removed));
  }

  function read() {
    const given = attributes().filter(([name, , value]) => name || value);
    const twice = given.find(([name], at) => given.findIndex(([other]) => other === name) !== at);
    if (twice) throw new Error(`Two attributes are named "${twice[0]}". Rename or remove one`);
    const { body, group, dedup_id: dedupId, subject } = texts();
    return {
      body,
      attributes: Object.fromEntries(given.map(([name, type, value]) => [name, { type, value }])),
      group: group || undefined,
      subject: subject || undefined,
      dedup_id: dedupId || (target.fifo ? token : undefined),
    };
  }

  function explain(error) {
    if (error.isInDoubt && !error.isRepeatable) tries += 1;
    // The server calls the group by its name in SNS and SQS, which the form does not show.
    if (error.message.includes("MessageGroupId")) {
      inputs.group.ariaInvalid = "true";
      inputs.group.focus();
    }
    return failure(error);
  }

  /** Shows what `work` gives, unless the form was changed meanwhile. */
  function showing(work) {
    async function run() {
      const before = edits;
      outdated?.();
      const show = await work(read());
      if (edits === before) update(outcome, show());
    }
    return attempt(outcome, run, explain);
  }

  const send = showing(async (message) => {
    const id = token;
    store();
    const checked = await check?.(message);
    const answer = await change("POST", [section, target.id, "messages"], message, { request_id: `${id}-${tries}` });
    token = randomId();
    store();
    await catchUp();
    return () => {
      submit.disabled = true;
      const again = h("div.controls", button(`${verb} again`, send));
      // A duplicate of the form's own id is an earlier try of this very message.
      if (!answer.duplicate || message.dedup_id === id) {
        return h("div.notice.good", sent(checked), " as ", h("code", answer.id), again);
      }
      const why =
        "Discarded as a duplicate, and delivered to no one. In the last five minutes this deduplication id came with ";
      return h("div.notice.warn", why, h("code", answer.id), ". Change or empty it to send this message.");
    };
  });
  submit.onclick = send;

  const add = button("Add an attribute", () => addAttribute(["", "String", ""]).firstChild.focus(), { class: "link" });
  typed.attributes.forEach(addAttribute);
  return h(
    "form.panel.padded.stack",
    { oninput: edited, onsubmit: test ? showing(test) : (event) => event.preventDefault() },
    field("Body", inputs.body),
    h("div.field", h("span", "Attributes"), rows, add),
    h(
      "div.pair",
      field(isOci ? "Channel" : "Group", inputs.group),
      target.fifo && field("Deduplication id", inputs.dedup_id),
      target.api === "sns" && field("Subject", inputs.subject),
    ),
    h("div.controls", test && h("button", "Test filters"), submit),
    outcome,
  );
}
