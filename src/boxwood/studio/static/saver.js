// Sends edits to the server at once, one at a time and in order. An edit stays in the queue, and in
// the browser's storage, until the server has it or the user drops it.

import { put, RequestError, sleep } from "./client.js";
import { Signal } from "./elements.js";
import { isFinished, project } from "./project.js";

const RETRY_MILLISECONDS = 1000;

const storagePrefix = () => `unsaved:${project.folder}:`;

/** Whether the server's image has these labels, as it does when only an answer was lost. */
function hasLabels(image, labels) {
  const essence = ({ state, class_id, boxes }) =>
    JSON.stringify([isFinished(state), class_id, boxes.map((one) => [one.class_id, one.kind, one.box])]);
  return essence(image) === essence(labels);
}

class Saver {
  changed = new Signal();
  saved = new Signal();
  /** The error that is being retried, or null. */
  failure = null;
  /** A refusal that only the user can settle: {draft, error, settle(keepMine)}, or null. */
  refusal = null;
  #queue = new Set();
  #sending = null;

  get unsavedCount() {
    return this.#queue.size;
  }

  has(draft) {
    return this.#queue.has(draft);
  }

  save(draft) {
    this.#queue.add(draft);
    this.#store(draft);
    this.#sending ??= this.#sendAll();
    this.changed.emit();
  }

  /** Resolves once the server has every edit. */
  async flush() {
    await this.#sending;
  }

  /** The edits that a closed or reloaded page did not get to send, as image records. */
  leftOver() {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(storagePrefix()));
    return keys.map((key) => JSON.parse(localStorage.getItem(key)));
  }

  #store(draft) {
    try {
      localStorage.setItem(storagePrefix() + draft.id, JSON.stringify(draft.record()));
    } catch (error) {
      // With the storage full, the queue and the warning on closing still protect the edit.
      if (error.name !== "QuotaExceededError") throw error;
    }
  }

  async #sendAll() {
    while (this.#queue.size) {
      const [draft] = this.#queue;
      if (await this.#send(draft)) {
        this.#queue.delete(draft);
        localStorage.removeItem(storagePrefix() + draft.id);
        this.saved.emit();
      } else {
        this.#store(draft);
      }
      this.changed.emit();
    }
    this.#sending = null;
  }

  /** Resolves to whether the draft now equals the server's image. */
  async #send(draft) {
    const labels = draft.labels;
    const { boxes, class_id, state } = labels;
    try {
      const done = state === "imported" ? null : state === "done";
      const edit = { revision: draft.revision, boxes, class_id, done };
      draft.revision = (await put(`images/${draft.id}`, edit)).revision;
      draft.unanswered = [];
      this.failure = null;
      return draft.labels === labels;
    } catch (error) {
      if (!(error instanceof RequestError)) throw error;
      const isTemporary = error.status === 0 || error.status === 401 || error.status >= 500;
      this.failure = isTemporary ? error : null;
      if (!isTemporary) return this.#settle(draft, labels, error);
      if (!draft.unanswered.includes(labels)) draft.unanswered.push(labels);
      this.changed.emit();
      await sleep(RETRY_MILLISECONDS);
      return false;
    }
  }

  async #settle(draft, labels, error) {
    const theirs = error.body.image;
    const isOurs = theirs && [labels, ...draft.unanswered].some((sent) => hasLabels(theirs, sent));
    if (isOurs || (await this.#ask(draft, error))) {
      draft.revision = theirs?.revision ?? draft.revision;
      return false;
    }
    draft.discard(theirs);
    return true;
  }

  async #ask(draft, error) {
    const keepMine = await new Promise((settle) => {
      this.refusal = { draft, error, settle };
      this.changed.emit();
    });
    this.refusal = null;
    this.changed.emit();
    return keepMine;
  }
}

export const saver = new Saver();
