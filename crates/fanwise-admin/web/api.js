// Calls the admin API, with the key that this tab signed in with.

import { key } from "./session.js";

const TIMEOUT_MS = 30_000;

export class Refusal extends Error {
  constructor(status, { message, line, file, in_doubt: isInDoubt }) {
    super(message);
    Object.assign(this, { status, line, file, isInDoubt });
  }
}

export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (it) => it.toString(16).padStart(2, "0")).join("");

/** Keeps the digits of a number that JavaScript would round or write otherwise. */
export function keepDigits(_name, value, context) {
  return typeof value === "number" && context && String(value) !== context.source
    ? JSON.rawJSON(context.source)
    : value;
}

/** `steps` follow `/admin/`, and each is escaped. A status of 0 means that no answer came. */
export async function call(method, steps, { query = {}, body, isExact = false, timeoutMs = TIMEOUT_MS } = {}) {
  const parameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const headers = { "content-type": "application/json" };
  if (key.get()) headers.authorization = key.get().authorization;
  let response, text;
  try {
    response = await fetch(`/admin/${steps.map(encodeURIComponent).join("/")}?${parameters}`, {
      method,
      headers,
      body: JSON.stringify(body),
      // Otherwise a 401 would open the browser's own password prompt.
      credentials: "omit",
      signal: AbortSignal.timeout(timeoutMs),
    });
    text = await response.text();
  } catch {
    throw new Refusal(0, { message: "The server is not answering." });
  }
  if (response.ok) return JSON.parse(text, isExact ? keepDigits : undefined);
  const isJson = response.headers.get("content-type") === "application/json";
  const other = { message: `The server answered ${response.status} ${response.statusText}.` };
  throw new Refusal(response.status, isJson ? JSON.parse(text).error : other);
}

export const get = (steps, query) => call("GET", steps, { query });
/** For a POST that changes nothing. */
export const post = (steps, body) => call("POST", steps, { body });

/** The last change whose answer was lost. */
let unanswered = null;

/** From now on, the same change is a new one. */
export const forgetUnanswered = () => (unanswered = null);

/**
 * Makes a change. If its answer is lost and it is asked for again, the server does it only once: the error then has
 * `isRepeatable`. An error with only `isInDoubt` means that not even the server knows, and a repeat needs a new id.
 */
export async function change(method, steps, body = {}, query = {}) {
  const request = JSON.stringify([method, steps, body, query]);
  const id = unanswered?.request === request ? unanswered.id : randomId();
  forgetUnanswered();
  try {
    return await call(method, steps, { body, query: { request_id: id, ...query } });
  } catch (error) {
    error.isRepeatable = error.status === 0 || error.status >= 500;
    error.isInDoubt ||= error.isRepeatable;
    if (error.isRepeatable) unanswered = { request, id };
    throw error;
  }
}

/** Runs `work` again and again until `signal` aborts. It rests while the tab is hidden, and longer after slow work. */
export async function repeat(signal, pauseMs, work) {
  while (!signal.aborted) {
    const started = performance.now();
    if (!document.hidden) await work();
    const [pause, rested] = [Math.min(performance.now() - started, 4 * pauseMs), new AbortController()];
    await new Promise((resolve) => {
      setTimeout(resolve, Math.max(pauseMs, pause));
      document.addEventListener("visibilitychange", resolve, { signal: rested.signal });
    });
    rested.abort();
  }
}

/** Gives a function that reads and draws. Of overlapping calls, an earlier one never draws over a later one. */
export function latest(read, draw) {
  let [asked, drawn] = [0, 0];
  return async () => {
    const turn = (asked += 1);
    const [answer, error] = await read().then(
      (it) => [it],
      (it) => [null, it],
    );
    if (turn < drawn) return;
    drawn = turn;
    draw(answer, error);
  };
}
