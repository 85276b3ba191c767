// Keeps the overview current, says at once when it is not, and shows the server's problems above every page.

import { get, repeat } from "./api.js";
import { h, update } from "./dom.js";
import { clock, counted, sentence, withLocalTimes } from "./format.js";
import { overview, refresh } from "./overview.js";
import { href, linkById } from "./parts.js";
import { key } from "./session.js";

const REFRESH_MS = 1500;
const STATUS_MS = 5000;
/** How much later than usual an answer may come before the page stops calling itself live. */
const LATE_AFTER_MS = 2500;
const PROBLEMS_MAX = 20;

const [indicator, outage, problems] = ["connection", "outage", "problems"].map((id) => document.getElementById(id));

const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? h("code", part) : part));

function problemItem({ resource, node, message, cure }) {
  const job = overview.jobs.get(resource);
  const queue = overview.triggers.find((it) => it.name === resource)?.queue;
  // A subscription's ARN starts with its topic's.
  const other = queue ?? resource?.match(/^arn(:[^:]*){5}/)?.[0];
  const link = job ? h("a", { href: href("jobs", job.name) }, job.name) : other && linkById(other);
  return h(
    "li",
    node && `On ${node}: `,
    sentence(message),
    " ",
    h("span.muted", withCode(cure)),
    link && [" See ", link, "."],
  );
}

async function showProblems() {
  // A key that may see only its own part may not see these.
  const all = (await get(["status"]).catch(() => null))?.problems ?? [];
  const list = h("ul", all.slice(0, PROBLEMS_MAX).map(problemItem));
  const summary = h("summary", h("strong", counted(all.length, "problem")), h("span", withLocalTimes(all[0]?.message ?? "")));
  const rest = all.length > PROBLEMS_MAX && h("p.muted", "See the rest with ", h("code", "fanwise status"));
  update(problems, all.length > 0 && h("details.notice.warn", summary, list, rest));
}

/** `refused` is called when the server wants a key, or no longer takes this one. */
export function keepLive({ isWanted, refused }) {
  let [answeredAt, tookMs, trouble] = [performance.now(), 0, null];

  function draw() {
    const isLate = performance.now() - answeredAt > REFRESH_MS + LATE_AFTER_MS + 2 * tookMs;
    const isStale = isWanted() && (isLate || Boolean(trouble));
    const age = overview && ` What you see is from ${clock(overview.now)}.`;
    const why = trouble ? sentence(trouble.message) : "The server has not answered yet.";
    document.body.classList.toggle("stale", isStale);
    update(indicator, isStale ? h("span.badge.bad", "Not live") : isWanted() && overview && h("span.live", "Live"));
    update(outage, isStale && h("p.notice.bad", why, age, " The console keeps trying."));
    if (isStale || !isWanted()) update(problems);
  }

  async function poll() {
    const started = performance.now();
    if (!isWanted()) {
      answeredAt = started;
      return;
    }
    try {
      await refresh();
      // One slow answer, as after a hang, is no reason to be patient for long.
      [answeredAt, tookMs, trouble] = [performance.now(), Math.min(performance.now() - started, tookMs + 1000), null];
    } catch (error) {
      if (error.status === 401 || (error.status === 403 && key.get())) refused(error);
      else trouble = error;
    }
    draw();
  }

  const { signal } = new AbortController();
  repeat(signal, REFRESH_MS, poll);
  repeat(signal, 500, draw);
  repeat(signal, STATUS_MS, async () => {
    while (!isWanted() || !overview) await new Promise((resolve) => setTimeout(resolve, 200));
    await showProblems();
  });
}
