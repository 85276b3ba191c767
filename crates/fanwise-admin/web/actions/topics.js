// Creating, editing and deleting an SNS topic or an OCI queue.

import { change } from "../api.js";
import { askFor } from "../dialogs.js";
import { h } from "../dom.js";
import { counted, parsed } from "../format.js";
import { readersOf } from "../overview.js";
import { href } from "../parts.js";
import * as shared from "./settings.js";

const { number, policy } = shared;

const KINDS = {
  standard: "Standard SNS topic",
  fifo: "FIFO SNS topic: in order within each group",
  oci: "OCI queue, with consumer groups",
};

const DEFAULTS = {
  retentionInSeconds: "86400",
  visibilityInSeconds: "30",
  deadLetterQueueDeliveryCount: "5",
  timeoutInSeconds: "30",
  channelConsumptionLimit: "100",
};

/** `kindOf` gives the kind from the form's values. `archived` is the days that the archive keeps now. */
function fields(kindOf, archived) {
  const only = (...kinds) => ({ when: (values) => kinds.includes(kindOf(values)) });
  const [oci, sns] = [only("oci"), only("standard", "fifo")];
  const archive = ({ days }) =>
    Number(days) < archived
      ? h("span.bad", "Archived messages that are older will be deleted.")
      : "1 to 365, to replay or export messages later. Empty for no archive.";
  return [
    number("days", "Archive in days", archive, { ...only("fifo"), isHalf: false, blame: /ArchivePolicy/ }),
    { name: "ContentBasedDeduplication", label: "Deduplicate by content", type: "checkbox", ...only("fifo") },
    { name: "DisplayName", label: "Display name", hint: "Optional", ...sns, isRare: archived === undefined },
    policy("DeliveryPolicy", "Delivery policy", "JSON, as in SNS: how posts to URLs are retried", only("standard")),
    policy("Policy", "Access policy", "JSON, as in SNS", sns),
    number("visibilityInSeconds", "Visibility in seconds", "1 to 43,200", oci),
    number("deadLetterQueueDeliveryCount", "Deliveries before dead letter", "0 to 20, where 0 is never", oci),
    number("timeoutInSeconds", "Long poll in seconds", "0 to 30", { ...oci, isRare: true }),
    number("channelConsumptionLimit", "One channel's share in %", "1 to 100", { ...oci, isRare: true }),
  ];
}

function settingsOf(kind, changed) {
  if (kind === "oci") {
    const own = Object.entries(changed).filter(([name]) => name in DEFAULTS || name === "displayName");
    return Object.fromEntries(own.map(([name, text]) => [name, name in DEFAULTS && text ? Number(text) : text]));
  }
  const settings = shared.awsSettings(changed);
  if ("days" in changed) settings.ArchivePolicy = changed.days && { MessageRetentionPeriod: changed.days };
  return settings;
}

export function askToCreateTopic(name = "") {
  const kindOf = (it) => (it.kind === "standard" && it.name.endsWith(".fifo") ? "fifo" : it.kind);
  const hints = {
    standard: "Up to 256 letters, digits, - and _",
    fifo: "Up to 256 letters, digits, - and _. Its name will end in .fifo",
    oci: "Up to 255 characters",
  };
  askFor({
    title: "Create a topic",
    intro: "A topic copies each message to the subscriptions whose filters take it.",
    fields: [
      { name: "name", label: "Name", hint: (it) => hints[kindOf(it)], isRequired: true, blame: /Topic Name|exists/ },
      { name: "kind", label: "Type", choices: KINDS },
      number("retentionInSeconds", "Retention in seconds", "10 to 604,800. It cannot be changed later.", {
        when: (it) => it.kind === "oci",
        isHalf: false,
      }),
      ...fields(kindOf),
      { ...shared.REGION, when: (it) => it.kind !== "oci" },
    ],
    initial: { ...DEFAULTS, name },
    verb: "Create",
    async action(values, changed) {
      const kind = kindOf(values);
      const request = {
        name: shared.withSuffix(values.name, kind === "fifo"),
        oci: kind === "oci",
        region: values.region || undefined,
        settings: settingsOf(kind, changed),
      };
      await shared.goToNew("topics", await change("POST", ["topics"], request), request.name);
    },
  });
}

export async function askToEditTopic(topic) {
  const current = await shared.currentSettings("topics", topic.id);
  const kind = topic.api === "oci" ? "oci" : topic.fifo ? "fifo" : "standard";
  const days = String(parsed(current.ArchivePolicy)?.MessageRetentionPeriod ?? "");
  askFor({
    title: `Edit ${topic.label}`,
    fields: [kind === "oci" && { name: "displayName", label: "Name" }, ...fields(() => kind, Number(days))],
    initial: { ...current, days },
    verb: "Save",
    action: (_, changed) => shared.save(["topics", topic.id], settingsOf(kind, changed), topic.label),
  });
}

export function askToDeleteTopic(topic) {
  const [subscriptions, readers] = [topic.subscription_count, readersOf(topic)];
  const own =
    topic.api === "oci"
      ? `Its ${counted(subscriptions, "consumer group")} will go too.`
      : `Its ${counted(subscriptions, "subscription")} will go too. SQS queues and their messages stay.`;
  shared.askToDelete({
    steps: ["topics", topic.id],
    name: topic.label,
    held: topic.held,
    effects: [subscriptions > 0 && own, readers.length > 0 && `The job ${readers[0].name} reads it.`],
    next: href("topics"),
  });
}
