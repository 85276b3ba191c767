// Deleting, releasing and moving one message, or all that a search finds.

import { change, post } from "../api.js";
import { announce, ask, picker } from "../dialogs.js";
import { h, update } from "../dom.js";
import { count, counted } from "../format.js";
import { catchUp, named } from "../overview.js";
import { button, field } from "../parts.js";
import { targetFor, targetsOf, usualTarget, warningAbout } from "./choices.js";

const ACTIONS = {
  release: {
    verb: "Release",
    done: "Released",
    effect: "Ends the consumer's lease, so that a receive can take it again.",
  },
  redrive: { verb: "Redrive", done: "Moved", effect: "Moves it to another queue or to a topic, as a new message." },
  "dead-letter": { verb: "Dead-letter", done: "Dead-lettered", effect: "Moves it to the dead-letter queue." },
  delete: { verb: "Delete", done: "Deleted", effect: "This cannot be undone.", tone: "danger" },
};

const CAUSES = {
  gone: "no longer in the queue.",
  in_flight: 'held by a consumer. Try again with "Also if a consumer holds it", or when the lease has ended.',
  not_in_flight: "not held by any consumer.",
  not_first: "behind an earlier message of the same group. Move or delete that one first, so that the order holds.",
  no_origin: "not from another queue. Try again with a queue to move to.",
  no_destination: "bound for a queue that no longer exists. Try again with a queue to move to.",
  not_for_topic: "too large for a topic, or a row that an output dropped. Move it to a queue, or export it.",
};

/** The buttons for a message of a queue. */
export function messageButtons(queue, message) {
  const isOffered = {
    release: message.state === "in_flight",
    redrive: message.dead_letter_source || queue.takes_dead_letters,
    "dead-letter": queue.dead_letter,
    delete: true,
  };
  return buttons(isOffered, "", (name) => askToAct(queue, name, { positions: [message.position] }, message));
}

/** The buttons for all that a `search` and `group` find. */
export function searchButtons(queue, search) {
  const isOffered = { release: true, redrive: queue.api !== "http", "dead-letter": queue.dead_letter, delete: true };
  return buttons(isOffered, " all found", (name) => askToAct(queue, name, search));
}

function buttons(isOffered, suffix, open) {
  const offered = Object.entries(ACTIONS).filter(([name]) => isOffered[name]);
  return offered.map(([name, { verb, tone }]) => button(verb + suffix, () => open(name), { class: tone && "risky" }));
}

function askToAct(queue, name, selection, message) {
  const [{ verb, done, effect, tone }, steps] = [ACTIONS[name], ["queues", queue.id, "messages", name]];
  const [found, force] = [h("p"), h("input", { type: "checkbox" })];
  const [to, suggestions] = picker(targetsOf(queue), { placeholder: "The queue where it failed" });
  const warning = h("small.warn");
  if (name === "redrive") to.value = usualTarget(queue);
  to.addEventListener("found", () => update(warning, warningAbout(named(to.found, to.value.trim()))));
  const total = { done: 0, skipped: {} };
  let [matched, cursor] = [1, undefined];

  /** The count also fixes the messages: none that arrives later is touched. */
  async function prepare({ signal }) {
    let page = {};
    matched = 0;
    do {
      const request = { ...selection, dry_run: true, cursor: page.cursor };
      page = await post(steps, request);
      [matched, cursor] = [matched + page.matched, page.start];
      update(found, h("strong", counted(matched, "message")), page.cursor ? " found so far…" : " found.");
    } while (page.cursor && !signal.aborted);
    return matched > 0;
  }

  async function action({ show, signal }) {
    const destination = await targetFor(queue, to.value.trim());
    do {
      const page = await change("POST", steps, { ...selection, force: force.checked, to: destination, cursor });
      [total.done, cursor] = [total.done + page.done, page.cursor];
      for (const [cause, some] of Object.entries(page.skipped))
        total.skipped[cause] = (total.skipped[cause] ?? 0) + some;
      show(
        h(
          "p.notice.progress",
          `${count(total.done)} of ${count(matched)}`,
          h("progress", { value: total.done, max: matched }),
        ),
      );
    } while (cursor && !signal.aborted);
    await catchUp();
    if (total.done === matched) return announce(`${done} ${counted(matched, "message")}.`);
    const summary = `${done} ${count(total.done)} of ${counted(matched, "message")}.`;
    if (signal.aborted) return announce(`Stopped. ${summary}`);
    const { skipped } = total;
    const unseen = matched - total.done - Object.values(skipped).reduce((a, b) => a + b, 0);
    if (unseen > 0) skipped.gone = (skipped.gone ?? 0) + unseen;
    const cause = ([which, some]) => h("p", `${count(some)} ${some === 1 ? "is" : "are"} ${CAUSES[which]}`);
    return [h("p.notice.warn", summary), Object.entries(skipped).map(cause)];
  }

  const isHeld = message?.state === "in_flight";
  const lock = queue.fifo ? " Its group then goes on, though that consumer may still be working on it." : "";
  ask({
    title: message ? `${verb} this message?` : `${verb} all that the search finds?`,
    content: [
      message ? h("code.excerpt", message.preview) : found,
      h("p.muted", message ? effect : effect.replaceAll(/\bit\b/g, "each")),
      name === "redrive" && h("div.setting", field("Move to", to), suggestions, warning),
      name !== "release" &&
        h(
          "div.setting",
          h("label.flag", force, "Also if a consumer holds it"),
          h("small", { class: isHeld && "warn" }, isHeld && "A consumer holds it now. ", "This ends the lease.", lock),
        ),
    ],
    verb,
    tone,
    prepare: !message && prepare,
    action,
  });
}
