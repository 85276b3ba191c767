// Starting a job from a time, skipping its bad event, downloading and deleting it.

import { change, get } from "../api.js";
import { announce, ask, askFor } from "../dialogs.js";
import { h } from "../dom.js";
import { indented, moment, parseMoment, span } from "../format.js";
import { catchUp, overview } from "../overview.js";
import { button, failure, href, saveFile } from "../parts.js";

export async function command({ name }, verb, body) {
  await change("POST", ["jobs", name, verb], body);
  await catchUp();
}

function explainTime({ time }) {
  const ms = parseMoment(time);
  if (Number.isNaN(ms)) return `Such as ${moment(overview.now)}. Without a zone it is this browser's.`;
  const utc = `${new Date(ms).toISOString().slice(0, 19).replace("T", " ")} UTC`;
  if (ms <= overview.now) return `That is ${utc}, ${span(overview.now - ms)} ago.`;
  return h("span.warn", `That is ${utc}, ${span(ms - overview.now)} in the future. No row is written before then.`);
}

export function askToStartFrom(job) {
  const effects = {
    time: "Rows from then on are written again, also those that the outputs have.",
    now: "Events that the job has not read get no rows.",
  };
  askFor({
    title: `Start ${job.name} from`,
    fields: [
      { name: "from", label: "First row", choices: { time: "At a time", now: "Now" }, hint: (it) => effects[it.from] },
      { name: "time", label: "Time", hint: explainTime, when: (it) => it.from === "time", isRequired: true },
    ],
    verb: "Start",
    async action({ from, time }) {
      if (from === "time" && Number.isNaN(parseMoment(time)))
        throw new Error(`Write the time like ${moment(overview.now)}`);
      await command(job, "start", { from: from === "now" ? from : new Date(parseMoment(time)).toISOString() });
    },
  });
}

export function askToSkip(job) {
  const failed = job.last_error;
  ask({
    title: "Skip this event?",
    content: [
      failed.row && h("pre.excerpt", indented(failed.row)),
      h("p", `It goes to the queue ${job.dead_letter_queue}, and the job goes on with the next.`),
    ],
    verb: "Skip and start",
    async action() {
      await command(job, "skip");
      announce(`The event goes to ${job.dead_letter_queue}.`);
    },
  });
}

export async function download({ name }) {
  const { toml, files, stored = {} } = await get(["jobs", name, "export"]);
  const all = [[`${name}.toml`, toml], ...Object.entries(files)];
  const saveAll = () => all.forEach(([file, text]) => saveFile(file, [text]));
  const large = Object.keys(stored).join(", ");
  if (all.length === 1 && !large) return saveAll();
  return ask({
    title: `Download ${name}`,
    content: [
      h("p", "The job has several files. Keep them in one folder."),
      large && h("p.notice.warn", `Too large to download: ${large}. Put your own copy in place.`),
      h("div.controls.files", ...all.map(([file, text]) => button(file, () => saveFile(file, [text])))),
    ],
    verb: "Download all",
    action: saveAll,
  });
}

export function askToDeleteJob({ name }) {
  const force = h("input", { type: "checkbox" });
  const unread = h("label.flag", { hidden: true }, force, "Destroy the messages that it has taken and not read");
  ask({
    title: `Delete ${name}?`,
    content: [h("p", "Its collected input and open windows go. Its tables and dead letters stay."), unread],
    verb: "Delete",
    tone: "danger",
    explain(error) {
      unread.hidden &&= error.status !== 409;
      return failure(error);
    },
    async action() {
      await change("DELETE", ["jobs", name], {}, { force: force.checked });
      location.hash = href("jobs");
      await catchUp();
      announce(`Deleted ${name}.`);
    },
  });
}
