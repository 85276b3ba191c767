// The frame around the pages: addresses, signing in and the theme.

import { askToCreateQueue } from "./actions/queues.js";
import { askToCreateTopic } from "./actions/topics.js";
import { forgetUnanswered } from "./api.js";
import { keepLive } from "./connection.js";
import { h, update } from "./dom.js";
import { catchUp, follow, lookAt, named, overview, refresh } from "./overview.js";
import { blockedPage } from "./pages/blocked.js";
import { jobFilePage } from "./pages/job-file.js";
import { jobPage, jobsPage } from "./pages/jobs.js";
import { mapPage } from "./pages/map.js";
import { queuePage, queuesPage } from "./pages/queues.js";
import { sqlPage } from "./pages/sql.js";
import { topicPage, topicsPage } from "./pages/topics.js";
import { attempt, button, empty, failure, field, href } from "./parts.js";
import { claimDrafts, key } from "./session.js";

/** The first few topics and queues, for a page's example. */
const EXAMPLES = { list: "map", limit: 10 };

/**
 * Each has a `page`, which may be one that `wants` resources before it can be drawn.
 * One that also has a page for `each` resource of a `kind` may say how to `create` one.
 */
const SECTIONS = new Map([
  ["", { title: "Map", page: mapPage }],
  ["topics", { title: "Topics", page: topicsPage, kind: "topics", each: topicPage, create: askToCreateTopic }],
  ["queues", { title: "Queues", page: queuesPage, kind: "queues", each: queuePage, create: askToCreateQueue }],
  ["blocked", { title: "Blocked groups", page: blockedPage }],
  ["jobs", { title: "Jobs", page: jobsPage, kind: "jobs", each: jobPage }],
  ["sql", { title: "SQL", page: sqlPage, kind: "jobs", each: sqlPage, wants: EXAMPLES }],
  ["job-file", { title: "New job", page: jobFilePage, kind: "jobs", each: jobFilePage, under: "jobs", wants: EXAMPLES }],
]);

const [main, sections, theme, who, signOut] = ["page", "sections", "theme", "who", "sign-out"].map((id) =>
  document.getElementById(id),
);
let page = new AbortController();
/** "nothing", "sign-in" or "page", and for a page its address. */
let [showing, shown] = ["nothing", {}];

function show(what, build) {
  page.abort();
  forgetUnanswered();
  document.querySelectorAll("dialog").forEach((it) => it.close());
  [page, showing] = [new AbortController(), what];
  main.replaceChildren(...[build(page.signal)].flat(Infinity).filter(Boolean));
  signOut.hidden = who.hidden = !key.get() || what === "sign-in";
  update(who, "Key ", h("b", key.get()?.id));
  sections.hidden = what === "sign-in";
}

function address() {
  try {
    const [name, id, tab] = location.hash.slice(2).split("/").map(decodeURIComponent);
    const section = SECTIONS.get(name);
    const resource = section?.kind && id && overview ? named(overview[section.kind].values(), id) : undefined;
    return { name, section, id, tab, resource };
  } catch {
    return {};
  }
}

function missingPage({ section, id }) {
  const home = h("a.button", { href: href(section?.kind ?? "") }, `Go to the ${section?.kind ?? "map"}`);
  if (!section) return empty("There is no such page", "The address may be mistyped.", home);
  const name = id.split(":").at(-1);
  const create = section.create && button("Create it", () => section.create(name), { class: "primary" });
  const why = overview.partial ? "It may have been deleted, or this key may not see it." : "It may have been deleted.";
  return empty(
    `There is no ${section.kind.slice(0, -1)} ${name}`,
    `${why} This page shows it as soon as it exists.`,
    home,
    create,
  );
}

function showPage() {
  const { section, id, tab, resource } = (shown = address());
  document.title = `${resource?.label ?? section?.title ?? "Not found"} · fanwise`;
  show("page", (signal) => {
    if (resource) return section.each(signal, resource, tab);
    return section && !(section.kind && id) ? section.page(signal) : h("div.panel", missingPage(shown));
  });
}

/** Marks the address's section, and has each refresh ask for what its page needs. Gives whether it needs anything. */
function followAddress() {
  const { name, section, id } = address();
  const link = ([own, { title, under }]) =>
    !under && h("a", { href: href(own), "aria-current": own === (section?.under ?? name) && "page" }, title);
  update(sections, [...SECTIONS].map(link));
  const request = section?.kind && id ? { with: [id] } : section?.wants;
  lookAt(request ?? {});
  return Boolean(request);
}

function navigate() {
  const [{ name, resource }, isWaiting] = [address(), followAddress()];
  if (showing === "sign-in") return;
  const isOtherTab = showing === "page" && resource && name === shown.name && resource.id === shown.resource?.id;
  if (isOtherTab || (overview && !isWaiting)) {
    showPage();
  } else {
    show("nothing", () => []);
    catchUp();
  }
  ((isOtherTab && main.querySelector(".tabs [aria-current]")) || main).focus({ preventScroll: true });
  if (!isOtherTab) scrollTo(0, 0);
}

function signInForm(reason) {
  const id = h("input", { required: true, autocomplete: "username", spellcheck: "false" });
  const secret = h("input", { required: true, type: "password", autocomplete: "current-password" });
  const outcome = h("div", reason && h("p.notice.warn", reason));
  const refused = (error) => failure({ message: error.message });
  const signIn = async () => {
    key.set(id.value.trim(), secret.value.trim());
    await refresh().catch((error) => {
      key.forget();
      throw error;
    });
    claimDrafts(key.get().id);
    showing = "nothing";
    navigate();
  };
  return h(
    "form.panel.padded.stack.sign-in",
    { onsubmit: attempt(outcome, signIn, refused) },
    h("div", h("h1", "Sign in"), h("p.muted", "This server needs an access key. It is kept until this tab closes.")),
    field("Key id", id),
    field("Secret", secret),
    outcome,
    h("button.primary", "Sign in"),
  );
}

function askForKey(reason) {
  key.forget();
  show("sign-in", () => signInForm(reason));
  main.querySelector("input").focus();
}

function setTheme(name) {
  document.documentElement.dataset.theme = name;
  theme.textContent = `Theme: ${name}`;
  localStorage.setItem("fanwise-theme", name);
}

setTheme(localStorage.getItem("fanwise-theme") ?? "auto");
theme.onclick = () => setTheme({ auto: "light", light: "dark" }[document.documentElement.dataset.theme] ?? "auto");
signOut.onclick = () => askForKey("You have signed out.");
addEventListener("hashchange", ({ oldURL }) => {
  if (location.hash === href("sign-in")) {
    history.replaceState(null, "", oldURL);
    askForKey();
  } else {
    navigate();
  }
});
addEventListener("keydown", (event) => {
  const box = main.querySelector(".search");
  if (event.key === "/" && box && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    box.focus();
  }
});
// The second click of a double click may land on a button that the first has only just put there.
addEventListener(
  "click",
  (event) => {
    if (event.detail > 1 && event.target.closest("main button, dialog button") && !event.target.closest(".pager, th")) {
      event.preventDefault();
      event.stopPropagation();
    }
  },
  { capture: true },
);
followAddress();
// A resource may have come or gone since its page was opened.
follow(undefined, () => {
  if (showing === "nothing" || (showing === "page" && address().resource?.id !== shown.resource?.id)) showPage();
});
keepLive({
  isWanted: () => showing !== "sign-in",
  refused: (error) => askForKey(key.get() && `The key ${key.get().id} was signed out: ${error.message}.`),
});
