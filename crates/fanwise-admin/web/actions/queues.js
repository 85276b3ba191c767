// Creating, editing, purging and deleting a queue.

import { change } from "../api.js";
import { announce, ask, askFor } from "../dialogs.js";
import { h } from "../dom.js";
import { counted, parsed } from "../format.js";
import { catchUp, depthOf, overview, readersOf } from "../overview.js";
import { href } from "../parts.js";
import * as shared from "./settings.js";

const { number, policy } = shared;

const DEFAULTS = {
  VisibilityTimeout: "30",
  MessageRetentionPeriod: "345600",
  DelaySeconds: "0",
  ReceiveMessageWaitTimeSeconds: "0",
  MaximumMessageSize: "1048576",
  receives: "5",
};

/** `oldestMs` is the age of the queue's oldest message. */
function fields(isFifo, oldestMs) {
  const retention = ({ MessageRetentionPeriod: seconds }) =>
    seconds && seconds * 1000 < oldestMs
      ? h("span.bad", "Older messages are in the queue, and will be deleted at once.")
      : "60 to 1,209,600, which is 14 days";
  const deadLetters = "Takes messages that keep failing, so that they hold up no others. Optional.";
  return [
    number("VisibilityTimeout", "Visibility timeout in seconds", "0 to 43,200"),
    number("MessageRetentionPeriod", "Retention in seconds", retention),
    shared.queueField("dead", "Dead-letter queue", deadLetters, { blame: /Dead.letter/ }),
    number("receives", "After this many receives", "1 to 1,000", {
      when: (it) => it.dead !== "",
      blame: /for maxReceiveCount/,
    }),
    {
      name: "ContentBasedDeduplication",
      label: "Deduplicate by content",
      type: "checkbox",
      when: isFifo,
      isRare: true,
    },
    number("DelaySeconds", "Delay in seconds", "0 to 900", { isRare: true }),
    number("ReceiveMessageWaitTimeSeconds", "Long poll in seconds", "0 to 20", { isRare: true }),
    number("MaximumMessageSize", "Largest message in bytes", "1,024 to 1,048,576", { isRare: true }),
    policy("Policy", "Access policy", "JSON, as in SQS"),
  ];
}

async function settingsOf(values, changed, queueFor, isFifo, region) {
  const settings = shared.awsSettings(changed);
  if ("dead" in changed || "receives" in changed) {
    const deadLetterTargetArn = values.dead && (await queueFor(values.dead, shared.forDeadLetters(isFifo, region)));
    settings.RedrivePolicy = deadLetterTargetArn && { deadLetterTargetArn, maxReceiveCount: values.receives };
  }
  return settings;
}

export function askToCreateQueue(name = "") {
  const isFifo = (it) => it.order === "fifo" || it.name.endsWith(".fifo");
  const hint = (it) => `Up to 80 letters, digits, - and _${isFifo(it) ? ". Its name will end in .fifo" : ""}`;
  askFor({
    title: "Create a queue",
    intro: "A queue holds messages until a consumer deletes them.",
    fields: [
      { name: "name", label: "Name", hint, isRequired: true, blame: /alphanumeric|exists/ },
      { name: "order", label: "Type", choices: { standard: "Standard", fifo: "FIFO: in order within each group" } },
      ...fields(isFifo, 0),
      shared.REGION,
    ],
    initial: { ...DEFAULTS, name },
    verb: "Create",
    async action(values, changed) {
      const [full, region] = [shared.withSuffix(values.name, isFifo(values)), values.region || undefined];
      const created = await shared.creatingQueues(async (queueFor) => {
        const settings = await settingsOf(values, changed, queueFor, isFifo(values), region);
        return change("POST", ["queues"], { name: full, region, settings });
      });
      await shared.goToNew("queues", created, full);
    },
  });
}

export async function askToEditQueue(queue) {
  const current = await shared.currentSettings("queues", queue.id);
  const { deadLetterTargetArn: dead, maxReceiveCount = DEFAULTS.receives } = parsed(current.RedrivePolicy) ?? {};
  askFor({
    title: `Edit ${queue.label}`,
    fields: fields(() => queue.fifo, overview.queues.get(queue.id)?.oldest_age_ms),
    initial: { ...current, dead: overview.queues.get(dead)?.label ?? dead, receives: String(maxReceiveCount) },
    verb: "Save",
    action: (values, changed) =>
      shared.creatingQueues(async (queueFor) => {
        const settings = await settingsOf(values, changed, queueFor, queue.fifo, shared.regionOf(queue));
        await shared.save(["queues", queue.id], settings, queue.label);
      }),
  });
}

export function askToDeleteQueue(queue) {
  const [feeds, sources, readers] = [queue.subscription_count, queue.source_count, readersOf(queue)];
  shared.askToDelete({
    steps: ["queues", queue.id],
    name: queue.label,
    held: depthOf(queue),
    effects: [
      feeds > 0 && `${counted(feeds, "subscription")} to it will stay, with nowhere to deliver.`,
      sources > 0 && `It takes the dead letters of ${counted(sources, "queue")}.`,
      readers.length > 0 && `The job ${readers[0].name} reads it.`,
    ],
    next: href("queues"),
  });
}

export function askToPurge(queue) {
  const held = counted(depthOf(overview.queues.get(queue.id) ?? queue), "message");
  ask({
    title: `Purge ${queue.label}?`,
    content: h("p", `This deletes its ${held}, those in flight too. It cannot be undone.`),
    verb: "Delete all messages",
    tone: "danger",
    async action() {
      const { purged } = await change("POST", ["queues", queue.id, "purge"]);
      await catchUp();
      announce(`Purged ${counted(purged, "message")}.`);
    },
  });
}
