// Graphs: the last hour of a topic, queue or job, and the small trend in a list.

import { get, latest, repeat } from "./api.js";
import { h, update } from "./dom.js";
import { clock, count, rate, short, span } from "./format.js";
import { failure } from "./parts.js";

const REFRESH_MS = 5000;
/** A young server's few points would be a sliver of a whole hour. */
const WIDTHS_MS = [5, 15, 30, 60].map((minutes) => minutes * 60_000);
const AGE_STEPS_MS = [1, 10, 30, 60, 300, 600, 1800, 3600, 21_600, 43_200].map((it) => it * 1000);
const DAY_MS = 86_400_000;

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

const canvas = (kind, ...content) =>
  h("svg", { class: kind, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, content);

export function sparkline(values) {
  const [top, last] = [Math.max(...values) * 1.15 || 1, values.length - 1];
  const places = values.map((it, at) => [(at * 100) / last, 96 - (it / top) * 92]);
  return canvas("sparkline", last > 0 && values.some(Boolean) && paths(places));
}

function graph({ title, series, exact, rounded, ceiling }, points, { x, width, pointed }) {
  const top = ceiling(Math.max(0, ...points.flatMap((it) => series.map(([name]) => it[name]))));
  const shown = pointed ?? points.at(-1);
  // The page's own figures are fresher than the last point, so a value is shown only for the one pointed at.
  const reading = ([name, label], at) =>
    h("span", { class: label && `series-${at}` }, pointed && h("b", exact(pointed[name]), " "), label);
  // A rate is since the point before, so the first has none.
  const line = ([name, label], at) => {
    const known = label ? points.slice(1) : points;
    return (
      known.length > 0 &&
      paths(
        known.map((it) => [x(it), 100 - (it[name] / top) * 100]),
        `series-${at}`,
      )
    );
  };
  return h(
    "figure.graph",
    h("figcaption", h("span", title), series.map(reading)),
    h(
      "div.plot",
      h("small", rounded(top)),
      canvas(null, series.map(line), pointed && h("path.cursor", { d: `M${x(pointed)} 0V100` })),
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
  const content = h("section.graphs", { "aria-label": "The last hour" });
  // Where the pointer is, from 0 to 100.
  let [points, pointer] = [[], null];
  function draw() {
    if (!points.length) return;
    const [first, now] = [points[0], points.at(-1)].map((it) => Date.parse(it.time));
    const width = WIDTHS_MS.find((it) => it >= now - first) ?? WIDTHS_MS.at(-1);
    const x = (point) => Math.max(0, 100 - ((now - Date.parse(point.time)) * 100) / width);
    const nearer = (a, b) => (Math.abs(x(b) - pointer) < Math.abs(x(a) - pointer) ? b : a);
    const pointed = pointer === null ? null : points.reduce(nearer);
    update(content, ...kinds.map((it) => graph(it, points, { x, width, pointed })));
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
  return content;
}
