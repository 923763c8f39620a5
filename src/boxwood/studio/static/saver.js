// Sends edits to the server at once, one at a time and in order. An edit stays in the queue, and in
// the browser's storage, until the server has it or the user drops it.
//
// Each edit has its page's name and a rising number, and the server saves it only once. So it is
// safe to send again after a lost answer, and for a new tab to send what it finds in the storage.

import { put, RequestError, sleep } from "./client.js";
import { Signal } from "./elements.js";
import { haveSameLabels } from "./labels.js";
import { project } from "./project.js";

const RETRY_MILLISECONDS = 1000;

const storagePrefix = () => `unsaved:${project.folder}:`;
const storageKey = ({ id, author }) => storagePrefix() + (author ? `${id}:${author}` : id);
const stored = (key) => JSON.parse(localStorage.getItem(key));

function editOf({ revision, author, sequence, labels }) {
  const { boxes, class_id, state, finished_for } = labels;
  const done = state === "imported" ? null : state === "done";
  return { revision, author, sequence, boxes, class_id, finished_for, done, untouched: state === "todo" };
}

class Saver {
  changed = new Signal();
  saved = new Signal();
  /** The error that is being retried, or null. */
  failure = null;
  /** A refusal that only the user can settle, or null: {draft, error, settle(labels, or null to drop them)}. */
  refusal = null;
  #queue = new Set();
  #sending = null;

  /** Of images. */
  get unsavedCount() {
    return new Set([...this.#queue].map((draft) => draft.id)).size;
  }

  has(draft) {
    return this.#queue.has(draft);
  }

  /** Keep this tab's edit in the storage, and send it. */
  save(draft) {
    try {
      localStorage.setItem(storageKey(draft), JSON.stringify(draft.record()));
    } catch (error) {
      // With the storage full, the queue and the warning on closing still protect the edit.
      if (error.name !== "QuotaExceededError") throw error;
    }
    this.send(draft);
  }

  send(draft) {
    this.#queue.add(draft);
    this.#sending ??= this.#sendAll();
    this.changed.emit();
  }

  /** Resolves once the server has every edit. */
  async flush() {
    await this.#sending;
  }

  /** The edits that other pages have not got to send, as image records, the oldest first. */
  leftOver() {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(storagePrefix()));
    return keys.map(stored).filter(Boolean).sort((a, b) => a.sequence - b.sequence);
  }

  async #sendAll() {
    while (this.#queue.size) {
      const [draft] = this.#queue;
      const [key, { sequence }] = [storageKey(draft), draft];
      const isSettled = await this.#send(draft);
      if (isSettled && draft.sequence === sequence) {
        this.#queue.delete(draft);
        // The page that made the edit may have stored a later one.
        if ((stored(key)?.sequence ?? 0) <= sequence) localStorage.removeItem(key);
        this.saved.emit();
      }
      this.changed.emit();
    }
    this.#sending = null;
  }

  /** Resolves to whether the edit needs no more sending. */
  async #send(draft) {
    const edit = editOf(draft);
    try {
      const image = await put(`images/${draft.id}`, edit);
      this.failure = null;
      // Another author's image means that this edit was saved earlier, and has been built on.
      if (image.author === edit.author) draft.confirm(image);
      else if (draft.sequence === edit.sequence) draft.discard(image);
      return true;
    } catch (error) {
      if (!(error instanceof RequestError)) throw error;
      const isTemporary = error.status === 0 || error.status === 401 || error.status >= 500;
      this.failure = isTemporary ? error : null;
      if (!isTemporary) return this.#settle(draft, error);
      this.changed.emit();
      await sleep(RETRY_MILLISECONDS);
      return false;
    }
  }

  async #settle(draft, error) {
    const theirs = error.body.image;
    const labels = theirs && haveSameLabels(theirs, draft.labels) ? draft.labels : await this.#ask(draft, error);
    if (labels) draft.rebase(labels, theirs?.revision ?? draft.revision);
    else draft.discard(theirs);
    return !labels;
  }

  async #ask(draft, error) {
    const labels = await new Promise((settle) => {
      this.refusal = { draft, error, settle };
      this.changed.emit();
    });
    this.refusal = null;
    this.changed.emit();
    return labels;
  }
}

export const saver = new Saver();
