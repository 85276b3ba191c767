// The list of stream jobs, and one job.

import { askToDeleteJob, askToSkip, askToStartFrom, command, download } from "../actions/jobs.js";
import { get, latest } from "../api.js";
import { h, update } from "../dom.js";
import { clock, count, indented, moment, rate, sentence, span, withLocalTimes } from "../format.js";
import { graphs } from "../graphs.js";
import { sum, watchOne } from "../overview.js";
import { attempt, badge, button, empty, failure, figures, heading, href, jobBadge, linkTo, toned } from "../parts.js";
import { listPage, table } from "../tables.js";

const written = (job) => sum(job.outputs, (it) => it.written);
const isTroubled = (job) => job.state === "waiting" || job.state === "failed";
export const jobDrops = (job) => job.counts.dropped + sum(job.outputs, (it) => it.dropped + it.conflicts);

/** The page has a button where the server names a command. */
const explained = ({ message }) =>
  withLocalTimes(message).replace(/run `fanwise job skip \S+` to dead-letter the event/, "skip the event");

function errorCell(job) {
  const error = job.last_error;
  if (!error) return h("span.muted", "None");
  if (isTroubled(job)) return h("span.bad", `${clock(error.time)}: ${explained(error)}`);
  return h("span.muted", `None now. The last was at ${clock(error.time)}.`);
}

const COLUMNS = [
  ["Name", (it) => h("a", { href: href("jobs", it.name) }, it.name), "name", (it) => it.name],
  ["State", jobBadge, "badges", (it) => it.state],
  ["Unread", (it) => toned(it.backlog), "number", (it) => it.backlog],
  ["Watermark delay", (it) => span(it.watermark_delay_ms), "number", (it) => it.watermark_delay_ms],
  ["In", (it) => rate(it.rate_in), "number", (it) => it.rate_in],
  ["Rows written", (it) => count(written(it)), "number", written],
  ["Dropped", (it) => toned(jobDrops(it), "warn"), "number", jobDrops],
  ["Error", errorCell, "prose"],
];

export function jobsPage(signal) {
  const create = () => [
    h("a.button", { href: href("job-file") }, "Write a job's file"),
    h("a.button.primary", { href: href("sql") }, "Start from a query"),
  ];
  return listPage(signal, {
    title: "Jobs",
    subtitle: () => "SQL over live topics and queues, with each result written once.",
    columns: COLUMNS,
    kind: "jobs",
    none: () => empty("No jobs yet", "Try a query on recent messages, and then make it a job.", create()),
    controls: create(),
  });
}

const INPUTS = [
  ["Input", (it) => it.name, "name"],
  ["From", (it) => linkTo(it.source_id, it.source), "prose"],
  ["Kept since", (it) => moment(it.kept_since), "prose"],
  ["Unread", (it) => toned(it.backlog), "number"],
];

const REFERENCES = [
  ["Reference data", (it) => it.name, "name"],
  [
    "From",
    (it) => [it.source, it.error && h("p.bad", `Failing since ${moment(it.failing_since)}: ${explained(it.error)}`)],
    "prose",
  ],
  ["Changed", (it) => (it.changed ? moment(it.changed) : "–"), "prose"],
  ["Rows", (it) => (it.rows === null ? "–" : count(it.rows)), "number"],
];

const OUTPUTS = [
  ["Output", (it) => it.name, "name"],
  ["To", (it) => [badge(it.kind), linkTo(it.target_id, it.place)], "prose"],
  ["Written", (it) => count(it.written), "number"],
  ["Pending", (it) => toned(it.pending), "number"],
  ["Duplicates", (it) => toned(it.duplicates), "number"],
  ["Conflicts", (it) => toned(it.conflicts, "warn"), "number"],
  ["Did not fit", (it) => toned(it.dropped, "warn"), "number"],
];

function errorNotice(job) {
  const [{ time, row }, message] = [job.last_error, explained(job.last_error)];
  const quoted = row && h("pre", indented(row));
  if (!isTroubled(job)) {
    return h("details.rare", h("summary", `An earlier error, at ${moment(time)}`), h("p", sentence(message)), quoted);
  }
  const isFailed = job.state === "failed";
  return h(
    "div.notice.bad",
    h("strong", `${isFailed ? "Failed" : "Retrying"} at ${moment(time)}: `),
    message,
    quoted,
    h(
      "div.controls",
      job.can_skip && button("Skip this event", () => askToSkip(job)),
      isFailed && h("a.button", { href: href("sql", job.name) }, "Correct the query"),
      h("a.button", { href: href("job-file", job.name) }, "Edit the job's file"),
      isFailed && !job.can_skip && button("Start from a time", () => askToStartFrom(job)),
    ),
  );
}

function summary(job) {
  const { counts } = job;
  const kinds = ["late", "out_of_order", "early", "malformed", "failed"];
  return [
    job.last_error && isTroubled(job) && errorNotice(job),
    job.state === "stopped" &&
      h("p.notice", "It is stopped. Its inputs go on collecting, and it reads them when it is started."),
    job.notice && h("p.notice.warn", sentence(job.notice)),
    job.missing_fields.map(({ name, nearest }) =>
      h(
        "p.notice.warn",
        "No event has had the field ",
        h("code", name),
        nearest && ["; the nearest is ", h("code", nearest)],
      ),
    ),
    h(
      "div.summary",
      figures(
        ["Unread", count(job.backlog)],
        ["Watermark delay", span(job.watermark_delay_ms)],
        ["In", rate(job.rate_in)],
        ["Events read", count(counts.events)],
        ["Rows written", count(written(job))],
        ["Dropped", count(jobDrops(job)), jobDrops(job) > 0 && "warn"],
      ),
      h(
        "p.settings",
        job.watermark && h("span", `Watermark ${moment(job.watermark)}`),
        job.node && h("span", `On the node ${job.node}`),
        h("span", "Drops go to ", linkTo(job.dead_letter_queue_id, job.dead_letter_queue)),
      ),
      h(
        "p.settings",
        `Counted since ${moment(job.created)}: `,
        kinds.map((it) => `${count(counts[it])} ${it.replaceAll("_", " ")}`).join(", "),
      ),
      job.last_error && !isTroubled(job) && errorNotice(job),
    ),
  ];
}

export function jobPage(signal, { name }) {
  const [top, outcome, status, parts, query] = [h("div"), h("div"), h("div.stack"), h("div.stack"), h("div.panel")];
  const doing = (work) => attempt(outcome, () => work().then(() => update(outcome)));
  let shownRevision = null;
  const showQuery = latest(
    () => get(["jobs", name, "query"]),
    (answer, error) => {
      const title = h(
        "div.caption",
        h("strong", "Query"),
        h("a", { href: href("sql", name) }, "Try changes on recent messages"),
      );
      if (error) shownRevision = null;
      update(query, title, error ? failure(error) : h("pre.query", answer.query));
    },
  );
  watchOne(signal, "jobs", { id: name }, (job) => {
    const isStopped = job.state === "stopped";
    // Each keeps its place, so that a second press never means the opposite.
    const controls = [
      button(
        "Start",
        doing(() => command(job, "start")),
        { class: "primary", disabled: !isStopped && job.state !== "failed" },
      ),
      button(
        "Stop",
        doing(() => command(job, "stop")),
        { disabled: isStopped },
      ),
      button("Start from…", () => askToStartFrom(job)),
      h("a.button", { href: href("job-file", name) }, "Edit"),
      button(
        "Download",
        doing(() => download(job)),
      ),
      button("Delete", () => askToDeleteJob(job), { class: "risky" }),
    ];
    update(top, heading([name, jobBadge(job)], `Changed ${moment(job.modified)}`, controls));
    update(status, summary(job));
    update(
      parts,
      table(INPUTS, job.inputs),
      job.references?.length > 0 && table(REFERENCES, job.references),
      table(OUTPUTS, job.outputs),
    );
    if (shownRevision !== job.modified) showQuery();
    shownRevision = job.modified;
  });
  const labels = { depth: "Unread", age: "Watermark delay", in: "events", out: "rows" };
  return [top, outcome, status, graphs(signal, ["jobs", name], labels), parts, query];
}
