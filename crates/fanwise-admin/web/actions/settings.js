// What the dialogs for topics, queues and subscriptions share. A field has the name that SNS, SQS or OCI gives its setting.

import { change, get } from "../api.js";
import { announce, ask } from "../dialogs.js";
import { h } from "../dom.js";
import { counted, sentence } from "../format.js";
import { catchUp, depthOf, find, overview, sum } from "../overview.js";
import { href } from "../parts.js";

export const number = (name, label, hint, more) => ({ name, label, hint, type: "number", isHalf: true, ...more });
export const policy = (name, label, hint, more) => ({ name, label, hint, type: "code", isRare: true, ...more });
export const sqsQueues = () => [...overview.queues.values()].filter((it) => it.api === "sqs");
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
  const explain = (values) =>
    values[name] && !find("queues", values[name]) ? "There is no such queue yet, so it will be created." : hint;
  return { name, label, items: sqsQueues, hint: explain, ...more };
}

/** Gives the id of the queue that was typed in a `queueField`, after creating it if need be. */
export async function queueFor(text, { isFifo, region, settings }) {
  const known = find("queues", text) ?? find("queues", withSuffix(text, isFifo));
  if (known || text.startsWith("arn:")) return known?.id ?? text;
  const { id } = await change("POST", ["queues"], { name: withSuffix(text, isFifo), region, settings });
  await catchUp();
  return id;
}

/** It keeps messages as long as SQS allows, since they wait there for a person. */
export const deadLetterQueueFor = (text, isFifo, region) =>
  queueFor(text, { isFifo, region, settings: { MessageRetentionPeriod: 1_209_600 } });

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

/** `queues` go with it. Messages are destroyed only if the dialog has said so. */
export function askToDelete({ steps, name, queues = [], effects, next }) {
  const held = sum(queues, (it) => depthOf(overview.queues.get(it.id) ?? it));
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

/** The queues that are part of a subscription: a consumer group's two, or an HTTP endpoint's. */
export function ownQueues({ queue }) {
  return [queue, `${queue}-dlq`].map((id) => overview.queues.get(id)).filter((it) => it && it.api !== "sqs");
}
