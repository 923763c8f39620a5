// The labels of images as this tab has edited them, and one undo history across all images.

import { get, RequestError } from "./client.js";
import { Signal } from "./elements.js";
import { saver } from "./saver.js";

const MAX_UNDO_STEPS = 500;

export const draftChanged = new Signal();

/** The drafts that are unsaved or in the history, by image id. */
const edited = new Map();
let undoSteps = [];
let redoSteps = [];

export class Draft {
  /** Labels that were sent with no answer, and so may or may not have been saved. */
  unanswered = [];
  #loaded;

  constructor(image) {
    this.#load(image);
  }

  #load(image) {
    const { boxes, class_id, state, score, revision, ...facts } = image;
    this.id = image.id;
    this.image = facts;
    this.revision = revision;
    /** Replaced whole and never changed in place, so the history can hold references. */
    this.labels = { boxes, class_id, state, score };
    this.#loaded = this.labels;
  }

  record() {
    return { ...this.image, ...this.labels, revision: this.revision };
  }

  /** Change some labels as one undoable step, and save them. */
  edit(changes) {
    const state = this.labels.state === "todo" ? "started" : this.labels.state;
    const after = { ...this.labels, state, ...changes };
    undoSteps.push({ draft: this, before: this.labels, after });
    undoSteps = undoSteps.slice(-MAX_UNDO_STEPS);
    redoSteps = [];
    this.apply(after);
  }

  apply(labels) {
    this.labels = labels.state === "todo" ? { ...labels, state: "started" } : labels;
    edited.set(this.id, this);
    saver.save(this);
    draftChanged.emit(this, { isReplaced: false });
  }

  /** Take the server's version: new proposals, or an edit made elsewhere. */
  async refresh() {
    if (saver.has(this)) return;
    const labels = this.labels;
    const image = await get(`images/${this.id}`);
    if (this.labels !== labels) return;
    const isSame = JSON.stringify(new Draft(image).labels) === JSON.stringify(labels);
    const hasNewProposals = image.state === "todo" && !isSame;
    if (image.revision !== this.revision || hasNewProposals || image.problem !== this.image.problem) {
      this.discard(image);
    }
  }

  /** Drop this tab's edits and their history, for the server's version if it is known. */
  discard(image) {
    undoSteps = undoSteps.filter((step) => step.draft !== this);
    redoSteps = redoSteps.filter((step) => step.draft !== this);
    // No image has a negative revision, so the next refresh reloads the labels.
    this.#load(image ?? { ...this.record(), ...this.#loaded, revision: -1 });
    draftChanged.emit(this, { isReplaced: true });
  }
}

/** An image's draft. `prefetched` is its record from earlier, for when the server is away. */
export async function loadDraft(id, prefetched) {
  const known = edited.get(id);
  try {
    if (!known) return new Draft(await get(`images/${id}`));
    await known.refresh();
    return known;
  } catch (error) {
    const isOffline = error instanceof RequestError && error.status === 0;
    if (isOffline && (known || prefetched)) return known ?? new Draft(prefetched);
    throw error;
  }
}

export function resumeUnsavedEdits() {
  const drafts = saver.leftOver().map((image) => new Draft(image));
  for (const draft of drafts) draft.apply(draft.labels);
  return drafts.length;
}

export const canUndo = () => undoSteps.length > 0;
export const canRedo = () => redoSteps.length > 0;

/** Returns the draft that was changed, which may be an earlier image's. */
export function undo() {
  const step = undoSteps.pop();
  redoSteps.push(step);
  step.draft.apply(step.before);
  return step.draft;
}

export function redo() {
  const step = redoSteps.pop();
  undoSteps.push(step);
  step.draft.apply(step.after);
  return step.draft;
}

/** After a class has gone, older steps would bring it back. */
export function clearHistory() {
  undoSteps = [];
  redoSteps = [];
}
