// Starting a redrive of a whole queue, and showing how its redrives went.

import { change, get, latest, repeat } from "../api.js";
import { askFor } from "../dialogs.js";
import { h, update } from "../dom.js";
import { count, counted, moment } from "../format.js";
import { catchUp, named, overview } from "../overview.js";
import { attempt, button, linkById } from "../parts.js";
import { targetFor, targetsOf, usualTarget, warningAbout } from "./choices.js";

const REFRESH_MS = 1000;
/** How long the end of a redrive that went well is shown before it joins the earlier ones. */
const RECENT_MS = 10 * 60_000;

export function askToRedrive(queue, started) {
  const sources = [...overview.queues.values()].filter((it) => it.dead_letter?.queue === queue.id);
  function hint({ to }, found) {
    const warning = (to ? [named(found ?? [], to)] : sources).map(warningAbout).find(Boolean);
    return warning && h("span.warn", warning);
  }
  askFor({
    title: `Redrive ${queue.label}`,
    intro: "Moves the messages that it holds now, oldest first.",
    fields: [
      {
        name: "to",
        label: "Move to",
        items: targetsOf(queue),
        placeholder: "The queue where each failed",
        hint,
        blame: /destination/,
      },
      { name: "pace", label: "Messages a second", type: "number", placeholder: "No limit" },
    ],
    initial: { to: usualTarget(queue) },
    verb: "Start moving",
    async action({ to, pace }) {
      if (pace && !/^[1-9]\d{0,8}$/.test(pace)) throw new Error("The pace must be a whole number, from 1");
      const request = { to: await targetFor(queue, to), rate: Number(pace) || undefined };
      await change("POST", ["queues", queue.id, "redrive"], request);
      await started();
    },
  });
}

function describe(task) {
  const to = task.to && [" to ", linkById(task.to)];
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
