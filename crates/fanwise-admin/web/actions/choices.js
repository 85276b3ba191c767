// The queues and topics that a form lets one choose from.

import { lookUp, named, overview } from "../overview.js";
import { matches } from "../parts.js";

const SEARCHED_MAX = 200;
/** It tells a topic from a queue of the same name. */
const TOPIC = "topic ";

const asTarget = (topic) => ({ ...topic, label: TOPIC + topic.label });
const isPartner = (queue, it) => it.id !== queue.id && it.api === queue.api && it.fifo === queue.fifo;

async function search(kind, text) {
  const answer = await lookUp({ list: kind, search: text, limit: SEARCHED_MAX, with: [text, `${text}.fifo`] });
  return [...answer[kind].values()].filter((it) => it.id === text || matches(it.label, text));
}

export const sqsQueues = async (text) => (await search("queues", text)).filter((it) => it.api === "sqs");

/** Gives a search for the queues and topics that `queue`'s messages can be moved to. */
export const targetsOf = (queue) => async (text) => {
  const name = text.startsWith(TOPIC) ? text.slice(TOPIC.length) : text;
  const [queues, topics] = await Promise.all([search("queues", text), search("topics", name)]);
  return [...queues.filter((it) => isPartner(queue, it)), ...topics.filter((it) => it.api === "sns").map(asTarget)];
};

/** What to call the chosen target in a request. The server says what is wrong with any other text. */
export async function targetFor(queue, text) {
  return text ? (named(await targetsOf(queue)(text), text)?.id ?? text) : undefined;
}

/** A job's dead letters go back to its input, if it has only one. */
export function usualTarget(queue) {
  const job = [...overview.jobs.values()].find((it) => it.dead_letter_queue_id === queue.id);
  const id = job?.inputs.length === 1 && job.inputs[0].source_id;
  const [topic, other] = [overview.topics.get(id), overview.queues.get(id)];
  if (topic?.api === "sns") return asTarget(topic).label;
  return other && isPartner(queue, other) ? other.label : "";
}

/** What to know before moving messages to `target`. */
export function warningAbout(target) {
  if (target?.feeds?.some((it) => it.state === "disabled")) {
    return `The consumer group ${target.label} is disabled. Enable it first.`;
  }
  return target?.api === "sns" && "Every subscription and job of that topic gets a copy.";
}
