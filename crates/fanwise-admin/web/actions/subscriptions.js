// Adding, editing and deleting a subscription or a consumer group, with its filter.

import { change } from "../api.js";
import { announce, askFor } from "../dialogs.js";
import { parsed } from "../format.js";
import { catchUp, depthOf, overview, sum } from "../overview.js";
import * as shared from "./settings.js";

const COUNT = "deadLetterQueueDeliveryCount";

const SNS_FIELDS = [
  {
    name: "FilterPolicy",
    label: "Filter policy",
    type: "code",
    placeholder: '{"region": ["north"], "price": [{"numeric": [">", 10]}]}',
    hint: "JSON, as in SNS. Empty takes every message.",
  },
  {
    name: "FilterPolicyScope",
    label: "The filter reads",
    choices: { MessageAttributes: "The attributes", MessageBody: "The JSON body" },
    when: (it) => it.FilterPolicy !== "",
  },
  {
    name: "RawMessageDelivery",
    label: "Raw delivery",
    type: "checkbox",
    hint: "Delivers the body as it was published, without SNS's JSON envelope.",
  },
  shared.queueField("dead", "Dead-letter queue", "Takes the copies that cannot be delivered.", {
    isRare: true,
    blame: /RedrivePolicy/,
  }),
];

const GROUP_FIELDS = [
  {
    name: "filter",
    label: "Filter expression",
    type: "code",
    placeholder: ':region = "north" AND :price > 10',
    hint: "Over the attributes, as in OCI Queue. Empty takes every message.",
  },
  shared.number(COUNT, "Deliveries before dead letter", "0 to 20. Empty follows the queue.", { isHalf: false }),
];

const ENABLED = {
  name: "isEnabled",
  label: "Enabled",
  type: "checkbox",
  hint: "A disabled group gets no new messages.",
};

export const nounOf = (topic) => (topic.api === "oci" ? "consumer group" : "subscription");

function groupSettings(changed) {
  return { ...changed, ...(COUNT in changed && { [COUNT]: Number(changed[COUNT] || -1) }) };
}

async function snsSettings(topic, changed, queueFor, isFifo) {
  const settings = shared.awsSettings(changed);
  if ("dead" in changed) {
    const arn = changed.dead && (await queueFor(changed.dead, shared.forDeadLetters(isFifo, shared.regionOf(topic))));
    settings.RedrivePolicy = arn && { deadLetterTargetArn: arn };
  }
  return settings;
}

async function snsRequest(topic, values, changed, queueFor) {
  const place = { isFifo: topic.fifo, region: shared.regionOf(topic) };
  const queue = values.queue && (await queueFor(values.queue, place));
  const settings = await snsSettings(topic, changed, queueFor, queue?.endsWith(".fifo"));
  return { queue, url: values.url, settings };
}

export function askToSubscribe(topic) {
  const isQueue = (it) => it.to !== "url";
  const sns = [
    !topic.fifo && { name: "to", label: "Deliver to", choices: { queue: "A queue", url: "An HTTP endpoint" } },
    shared.queueField("queue", "Queue", "Pick one, or type the name of a new one.", {
      when: isQueue,
      isRequired: true,
      blame: /alphanumeric|Endpoint/,
    }),
    {
      name: "url",
      label: "URL",
      placeholder: "https://example.com/hook",
      hint: "It gets messages once it has confirmed the subscription.",
      when: (it) => !isQueue(it),
      isRequired: true,
      blame: /Endpoint/,
    },
    ...SNS_FIELDS,
  ];
  const oci = [{ name: "group", label: "Name", isRequired: true, blame: /displayName|named/ }, ...GROUP_FIELDS];
  askFor({
    title: `Add a ${nounOf(topic)}`,
    subject: topic.id,
    intro: `It gets a copy of the messages that are published to ${topic.label} from now on.`,
    fields: topic.api === "oci" ? oci : sns,
    verb: "Add",
    async action(values, { group, ...changed }) {
      await shared.creatingQueues(async (queueFor) => {
        const request = group
          ? { group, settings: groupSettings(changed) }
          : await snsRequest(topic, values, changed, queueFor);
        await change("POST", ["topics", topic.id, "subscriptions"], request);
      });
      await catchUp();
      announce(`Added the ${nounOf(topic)}.`);
    },
  });
}

export const labelOf = (subscription) => overview.queues.get(subscription.queue)?.label ?? subscription.name;

export async function askToEditSubscription(subscription) {
  const [topic, steps] = [overview.topics.get(subscription.topic), ["subscriptions", subscription.id]];
  const current = await shared.currentSettings(...steps);
  const dead = parsed(current.RedrivePolicy)?.deadLetterTargetArn;
  const [isOci, isPosted] = [topic.api === "oci", subscription.queue.startsWith("push:")];
  const oci = subscription.id === topic.id ? [] : [{ name: "displayName", label: "Name" }, ...GROUP_FIELDS];
  const replay = '{"PointType": "Timestamp", "StartingPoint": "2026-03-02T09:00:00Z"}';
  const sns = [
    ...SNS_FIELDS,
    isPosted && shared.policy("DeliveryPolicy", "Delivery policy", "JSON, as in SNS: how posts are retried"),
    (topic.archive_ms || current.ReplayPolicy) &&
      shared.policy("ReplayPolicy", "Replay policy", "Delivers archived messages again.", { placeholder: replay }),
  ];
  askFor({
    title: `Edit the ${nounOf(topic)} ${labelOf(subscription)}`,
    subject: subscription.id,
    intro: isPosted && `It posts to ${current.Endpoint}`,
    fields: isOci ? [...oci, ENABLED] : sns,
    initial: { ...current, dead: overview.queues.get(dead)?.label ?? dead, [COUNT]: current[COUNT]?.replace("-1", "") },
    verb: "Save",
    action: (_, changed) =>
      shared.creatingQueues(async (queueFor) => {
        const isFifo = subscription.queue.endsWith(".fifo");
        const settings = isOci ? groupSettings(changed) : await snsSettings(topic, changed, queueFor, isFifo);
        await shared.save(steps, settings, `the ${nounOf(topic)}`);
      }),
  });
}

/** The queues that are part of a subscription: a consumer group's two, or an HTTP endpoint's. */
function ownQueues({ queue }) {
  return [queue, `${queue}-dlq`].map((id) => overview.queues.get(id)).filter((it) => it && it.api !== "sqs");
}

export function askToUnsubscribe(subscription) {
  const [topic, queues] = [overview.topics.get(subscription.topic), ownQueues(subscription)];
  shared.askToDelete({
    steps: ["subscriptions", subscription.id],
    name: `the ${nounOf(topic)} ${labelOf(subscription)}`,
    held: sum(queues, depthOf),
    effects: [`It will get no more messages of ${topic.label}.`, !queues.length && "The queue and its messages stay."],
  });
}
