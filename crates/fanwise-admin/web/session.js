// What this tab remembers until it closes: the key that it signed in with, and what was typed.

const KEY = "fanwise-key";
const OWNER = "fanwise-owner";
const DRAFT = "fanwise-draft:";

/** For what is too large for the browser's storage, and so lasts only until a reload. */
const unstored = new Map();

export const key = {
  get: () => JSON.parse(sessionStorage.getItem(KEY)),
  forget: () => sessionStorage.removeItem(KEY),
  set(id, secret) {
    const bytes = new TextEncoder().encode(`${id}:${secret}`);
    const authorization = `Basic ${btoa(String.fromCharCode(...bytes))}`;
    sessionStorage.setItem(KEY, JSON.stringify({ id, authorization }));
  },
};

/** Drafts wait for the key that wrote them to sign in again, and go when another does. */
export function claimDrafts(id) {
  if (sessionStorage.getItem(OWNER) !== id) {
    const names = Object.keys(sessionStorage).filter((it) => it.startsWith(DRAFT));
    names.forEach((it) => sessionStorage.removeItem(it));
    unstored.clear();
  }
  sessionStorage.setItem(OWNER, id);
}

/** A value that outlasts a change of page and a reload. It is null until it is set. */
export function draft(...names) {
  const name = DRAFT + JSON.stringify(names);
  function clear() {
    unstored.delete(name);
    sessionStorage.removeItem(name);
  }
  function set(value) {
    clear();
    try {
      sessionStorage.setItem(name, JSON.stringify(value));
    } catch {
      unstored.set(name, value);
    }
  }
  return { get: () => unstored.get(name) ?? JSON.parse(sessionStorage.getItem(name)), set, clear };
}

/** Has an input keep its text. */
export function remembered(input, ...names) {
  const stored = draft(...names);
  input.value = stored.get() ?? input.value;
  input.addEventListener("input", () => stored.set(input.value));
  return input;
}
