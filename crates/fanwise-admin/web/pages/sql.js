// The query editor. It tries SQL on recent messages and writes nothing, and hands a query on to a job.

import { call, get, post } from "../api.js";
import { askFor } from "../dialogs.js";
import { h, update } from "../dom.js";
import { editor } from "../editor.js";
import { clock, counted, span, withLocalTimes } from "../format.js";
import { overview } from "../overview.js";
import { attempt, button, empty, failure, field, heading, href } from "../parts.js";
import { draft, remembered } from "../session.js";
import { table } from "../tables.js";
import { editSource } from "./job-file.js";

/** A trial waits its turn among the jobs, so on a busy server it is slower than any other request. */
const TRIAL_MS_MAX = 120_000;
const CELL_CHARS_MAX = 120;
const BOUNDS = {
  count: "Earlier ones were left out: a trial reads up to 1,000.",
  size: "Earlier ones were left out: a trial reads up to 16 MiB.",
};

function cell(value) {
  if (value === null || value === undefined) return h("span.muted", "null");
  const text = typeof value === "string" ? value : JSON.stringify(value);
  if (text.length <= CELL_CHARS_MAX) return text;
  return h("details.long", h("summary", `${text.slice(0, CELL_CHARS_MAX)}…`), text);
}

function output({ name, rows, total }, isNamed) {
  const names = [...new Set(rows.flatMap(Object.keys))];
  const isNumber = (value) => typeof value === "number" || JSON.isRawJSON?.(value);
  const columns = names.map((it) => [it, ({ row }) => cell(row[it]), isNumber(rows[0][it]) && "number"]);
  const label = `${isNamed ? `${name}: ` : ""}${counted(total, "row")}${total > rows.length ? `, the first ${rows.length} shown` : ""}`;
  return h(
    "section.stack.tight.rows",
    h("h2", label),
    rows.length > 0 &&
      table(
        columns,
        rows.map((row) => ({ row })),
      ),
  );
}

function sample({ name, events, from, to, bound, ends_at_failure: endsAtFailure }) {
  if (!events) return h("p", `Read no message of ${name}.`);
  const arrived = `Read ${counted(events, "message")} of ${name}, which arrived from ${clock(from)} to ${clock(to)}. `;
  return h("p", arrived, endsAtFailure && "They end with the event that failed the job. ", BOUNDS[bound]);
}

function results(
  { inputs, outputs, dropped, first_drop: firstDrop, moved, first_move: firstMove, time, failure: stop },
  job,
) {
  if (inputs.every((it) => it.events === 0)) {
    const source = job ? "The job's inputs hold none." : "The server collects them from now on, for 15 minutes.";
    const advice = `${source} Publish some, and run the query again.`;
    return h("div.panel", empty("No recent messages yet", advice));
  }
  const tolerances = time && `Events may be ${span(time.late_ms)} late and ${span(time.out_of_order_ms)} out of order`;
  const cure = job ? "Widen [time] in the job's file" : "Widen the tolerances, up to 20d,";
  return [
    h(
      "div.muted",
      inputs.map(sample),
      h(
        "p",
        time && `${tolerances}${job ? ", as in the job" : ""}. `,
        "Windows that a job would keep open were closed after the last message.",
      ),
    ),
    moved > 0 &&
      h(
        "p.notice.warn",
        `${counted(moved, "event")} got a later time than stated, as in a job, and may be in the wrong window. `,
        `The first: ${withLocalTimes(firstMove)}. ${cure} to keep their times.`,
      ),
    dropped > 0 && h("p.notice.warn", `${counted(dropped, "event")} dropped. The first: ${withLocalTimes(firstDrop)}.`),
    stop && failure({ message: `The query stopped, as a job would: ${stop}` }),
    outputs.map((it) => output(it, outputs.length > 1)),
  ];
}

function askToMakeJob(request) {
  askFor({
    title: "Make this query a job",
    intro: "You see the job's file next, and can change where its rows go before you apply it.",
    fields: [{ name: "name", label: "Name", hint: "Up to 64 letters, digits, - and _", isRequired: true }],
    verb: "Write the file",
    async action({ name }) {
      if (overview.jobs.has(name)) throw new Error("Another job has this name");
      editSource(await post(["jobs", "draft"], { name, ...request }));
    },
  });
}

export function sqlPage(signal, job) {
  const [outcome, stored] = [h("div.stack", { role: "status" }), draft("query", job?.name ?? "")];
  const late = remembered(h("input", { value: "1h" }), "late");
  const disorder = remembered(h("input", { value: "10s" }), "out-of-order");
  const tolerances = h("div.tolerances", field("Late by up to", late), field("Out of order by up to", disorder));
  const request = () => ({
    query: box.input.value,
    time: tolerances.hidden ? undefined : { late: late.value, out_of_order: disorder.value },
  });

  function explain(error) {
    outcome.classList.remove("outdated");
    if (!error.line) return failure(error);
    box.mark(error.line);
    return h("pre.notice.bad", { role: "alert" }, `Line ${error.line}: ${error.message}`);
  }

  const run = attempt(
    outcome,
    async () => {
      const sent = request();
      outcome.classList.remove("outdated");
      update(outcome, h("p.notice", "Running…"));
      const answer = await call("POST", ["sql"], {
        body: { ...sent, job: job?.name },
        isExact: true,
        timeoutMs: TRIAL_MS_MAX,
      });
      update(outcome, results(answer, job));
      outcome.classList.toggle("outdated", JSON.stringify(sent) !== JSON.stringify(request()));
    },
    explain,
  );

  function edited() {
    tolerances.hidden = Boolean(job) || !/\btimestamp\s+by\b/i.test(box.input.value);
    outcome.classList.toggle("outdated", Boolean(outcome.querySelector(".rows")));
  }

  const oninput = (text) => {
    stored.set(text);
    edited();
  };
  const [first] = [...overview.topics.values(), ...overview.queues.values()];
  const example = job ? "" : `SELECT *\nFROM [${first?.name ?? "my-topic"}]`;
  const box = editor("Query", stored.get() ?? example, { oninput, onRun: run });
  tolerances.oninput = edited;
  edited();

  async function reset() {
    await attempt(outcome, async () => box.set((await get(["jobs", job.name, "query"])).query))();
    stored.clear();
    if (box.input.value && !signal.aborted) await run();
  }
  const edit = attempt(outcome, async () => {
    editSource(await post(["jobs", "draft"], { name: job.name, query: box.input.value }), overview.jobs.get(job.name));
  });
  if (job && stored.get() === null) reset();

  const hint = job
    ? ["With the inputs, reference data and tolerances of ", h("a", { href: href("jobs", job.name) }, job.name), "."]
    : ["Name any topic or queue after ", h("code", "FROM"), ", in brackets."];
  const onward = job
    ? [button("Discard changes", reset), button("Use in the job", edit)]
    : button("Make it a job", () => askToMakeJob(request()));
  return [
    heading("SQL", "Try a stream query on the latest messages of each input. Nothing is taken or written."),
    h(
      "form.panel",
      { onsubmit: run },
      box,
      h(
        "div.toolbar.foot",
        h("span.muted", hint),
        tolerances,
        onward,
        h("button.primary", "Run ", h("kbd", "Ctrl+Enter")),
      ),
    ),
    outcome,
  ];
}
