// Graphs: the last hour of a topic, queue or job, and the small trend in a list.

import { get, latest, repeat } from "./api.js";
import { h, update } from "./dom.js";
import { clock, count, rate, short, span } from "./format.js";
import { overview } from "./overview.js";
import { failure } from "./parts.js";

const REFRESH_MS = 5000;
/** The server's usual time between two readings. */
const READING_MS = 10_000;
/** Points that span this long are the whole hour, less what the server has thinned out. */
const WHOLE_MS = 55 * 60_000;
/** A young server's few points would be a sliver of a whole hour. */
const WIDTHS_MS = [5, 15, 30, 60].map((minutes) => minutes * 60_000);
const AGE_STEPS_MS = [1, 10, 30, 60, 300, 600, 1800, 3600, 21_600, 43_200].map((it) => it * 1000);
const DAY_MS = 86_400_000;
const GAPS_NAMED_MAX = 3;

/** The first round number that is not below `value`. */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 5, 10].find((it) => it * power >= value) * power;
}

const roundAge = (ms) => AGE_STEPS_MS.find((it) => it >= ms) ?? roundUp(ms / DAY_MS) * DAY_MS;

/** Each place is an x and a y, from 0 to 100. */
function paths(places, kind) {
  const line = places.map(([x, y]) => `${x.toFixed(2)} ${y.toFixed(2)}`).join("L");
  const area = h("path.area", { class: kind, d: `M${places[0][0]} 100L${line}V100` });
  return [area, h("path", { class: kind, d: `M${line}` })];
}

/** Lines rather than a fill, which could be taken for the area under a graph. */
function hatching(from, to) {
  const lines = Array.from({ length: Math.ceil((to - from) / 2) }, (_, at) => `M${(to - 2 * at).toFixed(2)} 0V100`);
  return h("path.gap", { d: lines.join("") });
}

const canvas = (kind, ...content) =>
  h("svg", { class: kind, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, content);

export function sparkline(values) {
  const [top, last] = [Math.max(...values) * 1.15 || 1, values.length - 1];
  const places = values.map((it, at) => [(at * 100) / last, 96 - (it / top) * 92]);
  return canvas("sparkline", last > 0 && values.some(Boolean) && paths(places));
}

/** Divides the points where readings are missing: between two that lie much further apart than is usual. */
function runsOf(points) {
  const steps = points.slice(1).map((it, at) => Date.parse(it.time) - Date.parse(points[at].time));
  const usual = Math.max(READING_MS, steps.toSorted((a, b) => a - b)[(steps.length - 1) >> 1] ?? 0);
  const runs = [];
  points.forEach((it, at) => (at === 0 || steps[at - 1] > 3 * usual ? runs.push([it]) : runs.at(-1).push(it)));
  return runs;
}

/** The times for which the graphs have nothing, each as the points before and after. The first may have none before. */
function gapsOf(runs) {
  const gaps = runs.map((run, at) => [runs[at - 1]?.at(-1), run[0]]);
  const isWhole = Date.parse(runs.at(-1).at(-1).time) - Date.parse(runs[0][0].time) > WHOLE_MS;
  return isWhole ? gaps.slice(1) : gaps;
}

function explainGap([before, after]) {
  if (before) return `No readings from ${clock(before.time)} to ${clock(after.time)}. `;
  const cause = overview.cluster ? "the cluster's leader took over" : "the server started";
  return `No readings before ${clock(after.time)}, when ${cause}. `;
}

function graph({ title, series, exact, rounded, ceiling }, runs, { x, width, pointed, gaps }) {
  const points = runs.flat();
  const top = ceiling(Math.max(0, ...points.flatMap((it) => series.map(([name]) => it[name]))));
  const shown = pointed ?? points.at(-1);
  // A rate is since the point before, so the first of a run has none.
  const known = (run, isRate) => (isRate ? run.slice(1) : run);
  const valueOf = (name, isRate) => (runs.some((it) => known(it, isRate).includes(pointed)) ? pointed[name] : null);
  // The page's own figures are fresher than the last point, so a value is shown only for the one pointed at.
  const reading = ([name, label], at) =>
    h("span", { class: label && `series-${at}` }, pointed && h("b", exact(valueOf(name, label)), " "), label);
  const lines = ([name, label], at) =>
    runs
      .map((run) => known(run, label).map((it) => [x(it), 100 - (it[name] / top) * 100]))
      .map((places) => places.length > 0 && paths(places, `series-${at}`));
  const shade = ([before, after]) => hatching(before ? x(before) : 0, x(after));
  return h(
    "figure.graph",
    h("figcaption", h("span", title), series.map(reading)),
    h(
      "div.plot",
      h("small", rounded(top)),
      canvas(null, gaps.map(shade), series.map(lines), pointed && h("path.cursor", { d: `M${x(pointed)} 0V100` })),
    ),
    h("div.axis", h("small", `${span(width)} ago`), h("small", clock(shown.time))),
  );
}

/** `labels` has the titles `depth` and `age`, and the words for the rates `in` and `out`. */
export function graphs(signal, steps, labels) {
  const kinds = [
    { title: labels.depth, series: [["depth"]], exact: count, rounded: short, ceiling: roundUp },
    {
      title: "Rate",
      series: [
        ["rate_in", labels.in],
        ["rate_out", labels.out],
      ],
      exact: rate,
      rounded: rate,
      ceiling: roundUp,
    },
    { title: labels.age, series: [["age_ms"]], exact: span, rounded: span, ceiling: roundAge },
  ];
  const [content, note] = [h("section.graphs", { "aria-label": "The last hour" }), h("p.settings")];
  // Where the pointer is, from 0 to 100.
  let [points, pointer] = [[], null];
  function draw() {
    if (!points.length) return;
    const [first, now] = [points[0], points.at(-1)].map((it) => Date.parse(it.time));
    const width = WIDTHS_MS.find((it) => it >= now - first) ?? WIDTHS_MS.at(-1);
    const x = (point) => Math.max(0, 100 - ((now - Date.parse(point.time)) * 100) / width);
    const nearer = (a, b) => (Math.abs(x(b) - pointer) < Math.abs(x(a) - pointer) ? b : a);
    const [runs, nearest] = [runsOf(points), pointer === null ? null : points.reduce(nearer)];
    const gaps = gapsOf(runs);
    // Deep in a gap, the nearest point says nothing about the time pointed at.
    const isInGap = ([before, after]) => pointer > (before ? x(before) + 2 : -1) && pointer < x(after) - 2;
    const pointed = gaps.some(isInGap) ? null : nearest;
    update(content, ...kinds.map((it) => graph(it, runs, { x, width, pointed, gaps })));
    update(note, gaps.slice(-GAPS_NAMED_MAX).map(explainGap));
  }
  content.onpointermove = content.onpointerleave = ({ type, target, clientX }) => {
    const box = type === "pointermove" && target.closest(".plot")?.getBoundingClientRect();
    pointer = box ? ((clientX - box.left) * 100) / box.width : null;
    draw();
  };
  const load = latest(
    () => get([...steps, "history"]),
    (answer, error) => {
      points = answer?.points ?? [];
      // The bar at the top says when the server is away.
      if (error?.status) update(content, failure(error));
      draw();
    },
  );
  repeat(signal, REFRESH_MS, load);
  return h("div.stack.tight", content, note);
}
