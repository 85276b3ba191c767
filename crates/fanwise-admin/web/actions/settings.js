// What the dialogs for topics, queues and subscriptions share. A field has the name that SNS, SQS or OCI gives its setting.

import { change, get } from "../api.js";
import { announce, ask } from "../dialogs.js";
import { h } from "../dom.js";
import { counted, sentence } from "../format.js";
import { catchUp, named } from "../overview.js";
import { href } from "../parts.js";
import { sqsQueues } from "./choices.js";

export const number = (name, label, hint, more) => ({ name, label, hint, type: "number", isHalf: true, ...more });
export const policy = (name, label, hint, more) => ({ name, label, hint, type: "code", isRare: true, ...more });
export const withSuffix = (name, isFifo) => (isFifo && !name.endsWith(".fifo") ? `${name}.fifo` : name);
export const regionOf = ({ id }) => id.split(":")[3];

export const REGION = { name: "region", label: "Region", placeholder: "The server's own", isRare: true };

/** Fields in lower case are the form's own. The rest are settings, which SNS and SQS start with a capital. */
export function awsSettings(values) {
  return Object.fromEntries(Object.entries(values).filter(([name]) => /^[A-Z]/.test(name)));
}

/** The settings as a form shows them: all text, but for flags. */
export async function currentSettings(...steps) {
  const { settings } = await get([...steps, "settings"]);
  const shown = (value) => ({ true: true, false: false })[value] ?? String(value);
  return Object.fromEntries(Object.entries(settings).map(([name, value]) => [name, shown(value)]));
}

/** Shows an error that comes before its dialog can open. */
export const opening = (open) => () => open().catch((error) => announce(h("span.bad", sentence(error.message))));

/** A field for a queue that is created if it does not exist. `hint` is for one that does. */
export function queueField(name, label, hint, more) {
  function explain({ [name]: text }, found) {
    const isNew = text && found && !named(found, text) && !named(found, `${text}.fifo`);
    return isNew ? "There is no such queue yet, so it will be created." : hint;
  }
  return { name, label, items: sqsQueues, hint: explain, ...more };
}

/**
 * Runs `work`, which may call `queueFor` to get the id of the queue that was typed in a `queueField`.
 * That creates a missing queue. If the server then refuses the rest of the work, the queue is deleted again.
 */
export async function creatingQueues(work) {
  const created = [];
  async function queueFor(text, { isFifo, region, settings }) {
    const [found, name] = [await sqsQueues(text), withSuffix(text, isFifo)];
    const isHere = (it) => it.name === name && regionOf(it) === region;
    const known = named(found, text) ?? named(found, name) ?? found.find(isHere);
    if (known || text.startsWith("arn:")) return known?.id ?? text;
    const { id } = await change("POST", ["queues"], { name, region, settings });
    created.push({ id, name });
    return id;
  }
  try {
    return await work(queueFor);
  } catch (error) {
    for (const { id, name } of error.isInDoubt ? [] : created) {
      await change("DELETE", ["queues", id]).catch(() => {
        error.message = `${sentence(error.message)} The queue ${name} was created first, and could not be deleted`;
      });
    }
    throw error;
  }
}

/** For `queueFor`. It keeps messages as long as SQS allows, since they wait there for a person. */
export const forDeadLetters = (isFifo, region) => ({ isFifo, region, settings: { MessageRetentionPeriod: 1_209_600 } });

export async function goToNew(section, { id }, name) {
  await catchUp();
  location.hash = href(section, id);
  announce(`Created ${name}.`);
}

export async function save(steps, settings, name) {
  await change("PATCH", steps, { settings });
  await catchUp();
  announce(`Saved ${name}.`);
}

/** It takes `held` messages with it. Messages are destroyed only if the dialog has said so. */
export function askToDelete({ steps, name, held, effects, next }) {
  ask({
    title: `Delete ${name}?`,
    content: [
      held > 0 && h("p.notice.bad", `It holds ${counted(held, "message")}, which will be lost.`),
      effects.filter(Boolean).map((it) => h("p", it)),
      h("p.muted", "This cannot be undone."),
    ],
    verb: held ? `Delete with ${counted(held, "message")}` : "Delete",
    tone: "danger",
    async action() {
      await change("DELETE", steps, {}, { force: held > 0 }).catch((error) => {
        error.message = error.message.replace(/delete it with force.*/, "open this dialog again to delete them too");
        throw error;
      });
      if (next) location.hash = next;
      await catchUp();
      announce(`Deleted ${name}.`);
    },
  });
}
