// Starting a redrive of a whole queue, and showing how its redrives went.

import { change, get, latest, repeat } from "../api.js";
import { askFor } from "../dialogs.js";
import { h, update } from "../dom.js";
import { count, counted, moment } from "../format.js";
import { catchUp, find, overview } from "../overview.js";
import { attempt, button, linkTo } from "../parts.js";
import { isDisabled, partnersOf } from "./messages.js";

const REFRESH_MS = 1000;
/** How long the end of a redrive that went well is shown before it joins the earlier ones. */
const RECENT_MS = 10 * 60_000;

export function askToRedrive(queue, started) {
  const topics = [...overview.topics.values()].filter((it) => it.api === "sns");
  const targets = () => [...partnersOf(queue), ...topics.map((it) => ({ ...it, label: `topic ${it.label}` }))];
  const sources = [...overview.queues.values()].filter((it) => it.dead_letter?.queue === queue.id);
  const job = [...overview.jobs.values()].find((it) => it.dead_letter_queue_id === queue.id);
  const resolve = (text) => targets().find((it) => it.label === text) ?? find("queues", text) ?? find("topics", text);
  function hint({ to }) {
    const disabled = (to ? [resolve(to)] : sources).find((it) => it?.depth && isDisabled(it));
    if (disabled) return h("span.warn", `The consumer group ${disabled.label} is disabled. Enable it first.`);
    return resolve(to)?.label.startsWith("topic ") && "Every subscription and job of that topic gets them again.";
  }
  askFor({
    title: `Redrive ${queue.label}`,
    intro: "Moves the messages that it holds now, oldest first.",
    fields: [
      {
        name: "to",
        label: "Move to",
        items: targets,
        placeholder: "The queue where each failed",
        hint,
        blame: /destination/,
      },
      { name: "pace", label: "Messages a second", type: "number", placeholder: "No limit" },
    ],
    initial: { to: job?.inputs.length === 1 ? targets().find((it) => it.id === job.inputs[0].source_id)?.label : "" },
    verb: "Start moving",
    async action({ to, pace }) {
      if (pace && !/^[1-9]\d{0,8}$/.test(pace)) throw new Error("The pace must be a whole number, from 1");
      const request = { to: to ? (resolve(to)?.id ?? to) : undefined, rate: Number(pace) || undefined };
      await change("POST", ["queues", queue.id, "redrive"], request);
      await started();
    },
  });
}

function describe(task) {
  const to = task.to && [" to ", linkTo(task.to, task.to, ["queues", "topics"])];
  const why = task.failure ?? task.note;
  return [`${count(task.moved)} of ${counted(task.total, "message")} moved`, to, why && `; ${why}`, "."];
}

const ended = (task) => [
  `Redrive ${task.status}: `,
  describe(task),
  " ",
  h("small", `Started ${moment(task.started)}`),
];

/** Shows a queue's redrives, wherever they were started. Its `reload` looks again at once. */
export function redrives(signal, queue) {
  const [content, outcome] = [h("div.stack.tight"), h("div")];
  let wasRunning = false;
  const cancel = attempt(outcome, () => change("DELETE", ["queues", queue.id, "redrive"]).then(reload));
  function latestNotice(task) {
    if (task.status === "running") {
      const bar = h("progress", { value: task.moved, max: task.total });
      return h("p.notice.progress", h("span", describe(task)), bar, button("Stop", cancel));
    }
    const isWhole = task.status === "completed" && task.moved >= task.total;
    const again =
      task.failure &&
      h(
        "div.controls",
        button("Redrive again", () => askToRedrive(queue, reload)),
      );
    return h("div.notice", { class: task.failure ? "bad" : isWhole ? "good" : "warn" }, ended(task), again);
  }
  // The bar at the top says when the server is away.
  const reload = latest(
    () => get(["queues", queue.id]),
    (answer) => {
      const [task, ...earlier] = answer?.redrives ?? [];
      if (!task) return;
      const isRunning = task.status === "running";
      if (!isRunning && wasRunning) catchUp();
      wasRunning = isRunning;
      const isShown = isRunning || task.failure || overview.now - Date.parse(task.started) < RECENT_MS;
      const rest = isShown ? earlier : answer.redrives;
      const list = rest.map((it) => h("p", ended(it)));
      update(
        content,
        isShown && latestNotice(task),
        rest.length > 0 && h("details.rare", h("summary", counted(rest.length, "earlier redrive")), list),
      );
    },
  );
  repeat(signal, REFRESH_MS, reload);
  return { nodes: [content, outcome], reload };
}
