// The editor of a job's file, and of the files that it names.

import { change, get, post } from "../api.js";
import { announce } from "../dialogs.js";
import { h, update } from "../dom.js";
import { editor } from "../editor.js";
import { bytes, moment } from "../format.js";
import { catchUp, overview, watch } from "../overview.js";
import { attempt, button, encodingOf, failure, heading, href } from "../parts.js";
import { draft } from "../session.js";

/** A longer file, such as reference data, can be replaced but not edited. */
const EDITED_CHARS_MAX = 100_000;

function template() {
  const topic = [...overview.topics.values()].find((it) => it.api === "sns")?.name ?? "my-topic";
  const query =
    "SELECT COUNT(*) AS events, System.Timestamp() AS until\nFROM events\nGROUP BY TumblingWindow(minute, 1)";
  // A cluster keeps no files.
  const output = overview.cluster
    ? 'kind = "queue"\nqueue = "counts"'
    : 'kind = "sqlite"\npath = "my-job.db"\ntable = "counts"';
  const toml = `name = "my-job"\nquery = """\n${query}\n"""\n\n[inputs.events]\ntopic = "${topic}"\n\n[outputs.output]\n${output}\n`;
  return { toml, files: {} };
}

async function textOf(file) {
  const [decoder, content] = [new TextDecoder(await encodingOf(file), { fatal: true }), await file.arrayBuffer()];
  try {
    return decoder.decode(content);
  } catch (cause) {
    const advice = "Save it as UTF-8. A Parquet or compressed file needs fanwise job apply";
    throw new Error(`The file ${file.name} is not UTF-8 text. ${advice}`, { cause });
  }
}

const draftOf = (job) => draft("job-file", job?.name ?? "");

/** Opens the editor on `source`, for an edit of `job` or else for a new one. */
export function editSource(source, job) {
  draftOf(job).set({ source, basedOn: job?.modified });
  location.hash = job ? href("job-file", job.name) : href("job-file");
}

export function jobFilePage(signal, job) {
  const [stored, editors] = [draftOf(job), new Map()];
  const [files, outcome, warning] = [h("div.stack"), h("div", { role: "status" }), h("div")];
  // `basedOn` is when the job had last been changed as this edit began.
  let { source, basedOn } = stored.get() ?? {};

  function edited() {
    stored.set({ source, basedOn });
    update(outcome);
  }

  function explain(error) {
    const isForcible = error.status === 409 && error.message.includes("--force");
    if (isForcible) return failure(error, button("Apply, and destroy those messages", applying({ force: true })));
    if (!error.line) return failure(error.file ? { message: `In ${error.file}: ${error.message}` } : error);
    editors.get(error.file ?? null)?.mark(error.line);
    const text = `${error.file ? `${error.file}, line` : "Line"} ${error.line}: ${error.message}`;
    const [, kind, name] = error.message.match(/^the (queue|topic) ([\w.-]+) does not exist/) ?? [];
    const create = attempt(outcome, async () => {
      await change("POST", [`${kind}s`], { name });
      update(outcome, h("p.notice.good", `Created the ${kind} ${name}.`));
    });
    const cure = kind && h("div.controls", button(`Create the ${kind} ${name}`, create));
    return h("div.notice.bad", { role: "alert" }, h("pre", text), cure);
  }

  const check = attempt(
    outcome,
    async () => {
      const { name } = await post(["jobs", "check"], source);
      update(outcome, h("p.notice.good", `The job ${name} is valid. Nothing was applied.`));
    },
    explain,
  );

  function applying({ force = false, replaces = force }) {
    async function apply() {
      const { name } = await post(["jobs", "check"], source);
      if (name !== job?.name && overview.jobs.has(name) && !replaces) {
        const replace = button(`Replace ${name}`, applying({ replaces: true }));
        return update(
          outcome,
          failure({ message: `Another job is named ${name}. Give this one another name` }, replace),
        );
      }
      const { effect } = await change("POST", ["jobs"], source, { force });
      stored.clear();
      await catchUp();
      location.hash = href("jobs", name);
      return announce(
        { created: `Created ${name}.`, updated: `Updated ${name}.`, unchanged: "Nothing had changed." }[effect],
      );
    }
    return attempt(outcome, apply, explain);
  }

  function filePanel(name, text) {
    const oninput = (value) => {
      if (name === null) source.toml = value;
      else source.files[name] = value;
      edited();
    };
    const remove = () => {
      delete source.files[name];
      edited();
      draw();
    };
    const title = name ?? "The job's file";
    if (text.length <= EDITED_CHARS_MAX || name === null)
      editors.set(name, editor(title, text, { oninput, onRun: check }));
    return h(
      "section.panel",
      h("div.caption", h("strong", title), name !== null && button("Remove", remove, { class: "link" })),
      editors.get(name) ?? h("p.findings.muted", `${bytes(text.length)}. To replace it, add a file of the same name.`),
    );
  }

  function draw() {
    editors.clear();
    files.replaceChildren(filePanel(null, source.toml), ...Object.entries(source.files).map((it) => filePanel(...it)));
  }

  const load = attempt(outcome, async () => {
    basedOn = overview.jobs.get(job?.name)?.modified;
    source = job ? await get(["jobs", job.name, "source"]) : template();
    stored.clear();
    update(outcome);
    update(warning);
    draw();
  });

  const chooser = h("input", { type: "file", multiple: true, hidden: true, "aria-label": "Files to add" });
  chooser.onchange = attempt(outcome, async () => {
    const chosen = [...chooser.files];
    chooser.value = "";
    for (const [file, text] of await Promise.all(chosen.map(async (it) => [it, await textOf(it)]))) {
      const known = Object.keys({ ...source.files, ...source.stored }).find((it) => it.split("/").at(-1) === file.name);
      if (file.name.endsWith(".toml")) source.toml = text;
      else source.files[known ?? file.name] = text;
      delete source.stored?.[known ?? file.name];
    }
    edited();
    draw();
  });

  if (source) draw();
  else load();
  watch(signal, () => {
    const modified = overview.jobs.get(job?.name)?.modified;
    const text = () =>
      `The job was changed at ${moment(modified)}, after this edit began. Applying it undoes that change.`;
    update(warning, modified && modified !== basedOn && h("p.notice.warn", text()));
  });
  const subtitle = job
    ? "The job goes on from where it is, with no row lost or written twice."
    : "A new job is stopped, and collects the messages that arrive after it is applied.";
  const controls = [
    button("Add files", () => chooser.click()),
    button("Discard changes", load),
    button("Check", check),
    button("Apply", applying({}), { class: "primary" }),
  ];
  const title = job ? ["Edit ", h("a", { href: href("jobs", job.name) }, job.name)] : "New job";
  return [heading(title, subtitle, controls), chooser, warning, outcome, files];
}
