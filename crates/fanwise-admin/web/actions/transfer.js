// Export to a file and import from one, in the JSON Lines of `fanwise export`.

import { change, get, keepDigits, randomId } from "../api.js";
import { announce, ask } from "../dialogs.js";
import { h, update } from "../dom.js";
import { count, counted, repeatedName, sentence } from "../format.js";
import { catchUp } from "../overview.js";
import { encodingOf, field, saveFile } from "../parts.js";
import { draft } from "../session.js";

const BATCH_LENGTH = 500;
const BATCH_CHARS = 256 << 10;
/** The largest message, with every character escaped. */
const LINE_CHARS_MAX = 7 << 20;
const FIELDS = ["id", "time", "group", "dedup_id", "subject", "attributes", "body"];

const progress = (text, value, max) => h("p.notice.progress", text, h("progress", { value, max }));

export function askToExport(section, source) {
  const parts = [];
  let [cursor, exported] = [null, 0];
  ask({
    title: `Export ${source.label}`,
    content: h("p", "Saves the messages that it holds now to a file, with their groups and attributes. None is taken."),
    verb: "Export",
    // After a failure it goes on where it was.
    async action({ show, signal }) {
      do {
        const page = await get([section, source.id, "export"], { cursor });
        if (signal.aborted) return;
        // The browser may keep a blob on disk.
        parts.push(new Blob(page.messages.map((it) => `${JSON.stringify(it)}\n`)));
        [cursor, exported] = [page.cursor, exported + page.messages.length];
        show(progress(`${count(exported)} of ${count(page.total)}`, exported, page.total));
      } while (cursor);
      saveFile(`${source.name}.jsonl`, parts);
      announce(`Exported ${counted(exported, "message")}.`);
    },
  });
}

async function* linesOf(file) {
  const reader = file.stream().getReader();
  const decoder = new TextDecoder(await encodingOf(file), { fatal: true });
  let [rest, number, bytes] = ["", 0, 0];
  for (;;) {
    const { value, done } = await reader.read().catch(() => {
      throw new Error("The file has changed since it was chosen, or cannot be read. Choose it again");
    });
    let lines;
    try {
      lines = (rest + decoder.decode(value, { stream: !done })).split("\n");
    } catch {
      throw new Error(`The file is not UTF-8 text, somewhere after line ${count(number)}`);
    }
    rest = done ? "" : lines.pop();
    const size = value?.length ?? 0;
    for (const [at, text] of lines.entries())
      yield { text, number: (number += 1), bytes: bytes + (size * at) / lines.length };
    if (rest.length > LINE_CHARS_MAX) throw new Error(`Line ${count(number + 1)} is longer than any message`);
    if (done) return;
    bytes += size;
  }
}

/** Throws the reason if the line is no message. The server gives each a new deduplication id. */
function messageOf(text, defaultGroup) {
  let record;
  try {
    record = JSON.parse(text, keepDigits);
  } catch (cause) {
    const advice = 'an import takes JSON Lines such as {"body": "text"}, as an export writes';
    throw new Error(`it is not JSON; ${advice}`, { cause });
  }
  const twice = repeatedName(text);
  if (twice) throw new Error(`${twice} is given twice`);
  if (typeof record?.body !== "string") throw new Error('it is not an object with a "body" that is a string');
  const unknown = Object.keys(record).find((it) => !FIELDS.includes(it));
  if (unknown) throw new Error(`it has the unknown field ${JSON.stringify(unknown)}`);
  const { body, attributes = {}, group, subject } = record;
  const isText = (it) => typeof (it ?? "") === "string";
  if (!isText(group) || !isText(subject) || attributes?.constructor !== Object) {
    throw new Error("its group and subject must be strings, and its attributes an object");
  }
  return { body, attributes, group: group ?? defaultGroup, subject };
}

/** Sends one batch at a time, so each group keeps its order. At a wrong line, every line before it has been imported. */
async function importFile(steps, file, group, state, { show, signal, keep }) {
  let [batch, chars] = [[], 0];
  const wrong = (number, error) => new Error(`Line ${count(number)}: ${error.message.replace(/\.$/, "")}`);
  async function send(lines) {
    if (!lines.length) return;
    // The id is kept, so that a batch whose answer was lost goes in once, also after a reload.
    const [body, id] = [{ messages: lines.map((it) => it.message) }, `${state.id}-${lines[0].number}`];
    keep(state);
    const { imported } = await change("POST", steps, body, { request_id: id });
    Object.assign(state, { imported: state.imported + imported, line: lines.at(-1).number });
    keep(state);
    show(progress(`${count(state.imported)} imported`, lines.at(-1).bytes, file.size));
  }
  async function flush() {
    const lines = batch;
    [batch, chars] = [[], 0];
    await send(lines).catch(async (error) => {
      if (!error.line) throw error;
      await send(lines.slice(0, error.line - 1));
      throw wrong(lines[error.line - 1].number, error);
    });
  }
  for await (const line of linesOf(file)) {
    if (signal.aborted) return;
    if (line.number <= state.line || !line.text.trim()) continue;
    try {
      batch.push({ ...line, message: messageOf(line.text, group) });
    } catch (error) {
      await flush();
      throw wrong(line.number, error);
    }
    chars += line.text.length;
    if (batch.length === BATCH_LENGTH || chars >= BATCH_CHARS) await flush();
  }
  await flush();
}

export function askToImport(section, target) {
  const [file, group] = [h("input", { type: "file", required: true }), h("input")];
  const [resumes, place] = [h("input", { type: "checkbox", checked: true }), h("span")];
  const resuming = h("label.flag", { hidden: true }, resumes, place);
  // How far an unfinished import of the chosen file came. A corrected file has the same name.
  const unfinished = () => draft("import", section, target.id, file.files[0]?.name);
  function offerToResume() {
    const line = unfinished().get()?.line;
    resuming.hidden = !line;
    update(place, line && `Go on after line ${count(line)}, where this file's last import stopped`);
  }
  file.onchange = offerToResume;
  ask({
    title: `Import into ${target.label}`,
    content: [
      h(
        "p.muted",
        "Takes a file that an export wrote: one JSON object a line, with a body, and perhaps a group and attributes.",
      ),
      field("File", file),
      field(target.api === "oci" ? "Channel" : "Group", group, "for messages that have none"),
      resuming,
    ],
    verb: "Import",
    async action(context) {
      const stored = unfinished();
      const state = (resumes.checked && stored.get()) || { imported: 0, line: 0, id: randomId() };
      const steps = [section, target.id, "import"];
      try {
        await importFile(steps, file.files[0], group.value || undefined, state, { ...context, keep: stored.set });
      } catch (error) {
        if (state.line)
          error.message = `${sentence(error.message)} ${counted(state.imported, "message")} went in before that`;
        if (error.isInDoubt && !error.isRepeatable) stored.set({ ...state, id: randomId() });
        resumes.checked = true;
        offerToResume();
        throw error;
      } finally {
        await catchUp();
      }
      if (!context.signal.aborted) stored.clear();
      announce(context.signal.aborted && "Stopped. ", `Imported ${counted(state.imported, "message")}.`);
    },
  });
}
