// The labels of images as this tab has edited them, and one undo history across all images.

import { get, RequestError } from "./client.js";
import { Signal } from "./elements.js";
import { haveSameProposals, withClasses } from "./labels.js";
import { currentClass, isProposal, uncheckedClasses } from "./project.js";
import { saver } from "./saver.js";

const MAX_UNDO_STEPS = 500;
const AUTHOR = crypto.randomUUID(); // of this page's edits

export const draftChanged = new Signal();

/** The drafts that are unsaved or in the history, by image id. */
const edited = new Map();
let undoSteps = [];
let redoSteps = [];
let lastSequence = 0;

const labelsOf = ({ boxes, class_id, state, score, finished_for }) => ({ boxes, class_id, state, score, finished_for });
const isBlank = (labels) => labels.boxes.length === 0 && labels.class_id === null;

export class Draft {
  #saved;
  #hasEditedProposals = false;

  constructor(image) {
    this.author = image.author ?? null;
    this.sequence = image.sequence ?? 0;
    this.#load(image);
  }

  #load(image) {
    const { boxes, class_id, state, score, finished_for, revision, ...facts } = image;
    this.id = image.id;
    this.image = facts;
    this.revision = revision;
    /** Replaced whole and never changed in place, so the history can hold references. */
    this.labels = labelsOf(image);
    this.#saved = image;
  }

  record() {
    return { ...this.image, ...this.labels, revision: this.revision, author: this.author, sequence: this.sequence };
  }

  /** Change some labels as one undoable step, and save them. */
  edit(changes) {
    const state = this.labels.state === "todo" ? "started" : this.labels.state;
    const after = { ...this.labels, state, ...changes };
    this.#hasEditedProposals ||= this.labels.boxes.some(isProposal);
    // Deleting all that was drawn leaves it untouched. Deleting proposals must keep them away.
    if (after.state === "started" && isBlank(after) && !this.#hasEditedProposals) after.state = "todo";
    undoSteps.push({ draft: this, before: this.labels, after });
    undoSteps = undoSteps.slice(-MAX_UNDO_STEPS);
    redoSteps = [];
    this.apply(after);
  }

  apply(labels) {
    this.labels = withClasses(labels, currentClass);
    this.author = AUTHOR;
    this.sequence = lastSequence = Math.max(Date.now(), lastSequence + 1); // so tabs' edits can be ordered
    edited.set(this.id, this);
    saver.save(this);
    draftChanged.emit(this, { isReplaced: false });
  }

  /** Show merged classes as the server has them, or will. This is no edit. */
  followMerges() {
    this.labels = withClasses(this.labels, currentClass);
  }

  /** Take the server's version: an edit made elsewhere or, if they are wanted, new proposals. */
  async refresh({ wantsProposals = true } = {}) {
    if (saver.has(this)) return;
    const { sequence } = this;
    const image = await get(`images/${this.id}`);
    if (this.sequence !== sequence || image.revision < this.revision) return;
    const hasOtherFile = image.problem !== this.image.problem || image.checksum !== this.image.checksum;
    // Proposals that the user has deleted from an image that is back for a new class stay deleted.
    const isBeingChecked = this.#hasEditedProposals && uncheckedClasses(image).length > 0;
    if (image.revision !== this.revision || hasOtherFile) {
      this.discard(image);
    } else if (wantsProposals && !isBeingChecked && !haveSameProposals(image, this.labels)) {
      this.#load(image);
      draftChanged.emit(this, { isReplaced: true });
    }
  }

  /** After a refusal, go on with these labels in place of that revision of the server's. */
  rebase(labels, revision) {
    this.revision = revision;
    if (labels === this.labels) return;
    this.labels = labels;
    this.#forgetHistory();
  }

  /** Drop this tab's edits and their history, for the server's version, or else the last that it gave. */
  discard(image) {
    const { problem, checksum } = this.image;
    this.#load(image ?? this.#saved);
    this.#hasEditedProposals = false;
    this.#forgetHistory(problem !== this.image.problem || checksum !== this.image.checksum);
  }

  #forgetHistory(hasOtherFile = false) {
    undoSteps = undoSteps.filter((step) => step.draft !== this);
    redoSteps = redoSteps.filter((step) => step.draft !== this);
    draftChanged.emit(this, { isReplaced: true, hasOtherFile });
  }

  /** The server has saved this draft's edit as `image`. */
  confirm(image) {
    this.revision = image.revision;
    this.#saved = image;
  }
}

/** An image's draft. `prefetched` is its record from earlier, for when the server is away. */
export async function loadDraft(id, prefetched) {
  const known = edited.get(id);
  try {
    if (!known) return new Draft(await get(`images/${id}`));
    known.followMerges();
    await known.refresh();
    return known;
  } catch (error) {
    const isOffline = error instanceof RequestError && error.status === 0;
    if (isOffline && (known || prefetched)) return known ?? new Draft(prefetched);
    throw error;
  }
}

/** Send what other pages left unsent. Their drafts stay theirs: this tab never edits them. */
export function resumeUnsavedEdits() {
  for (const image of saver.leftOver()) saver.send(new Draft(image));
  return saver.unsavedCount;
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

/** After the task has changed, older steps would not suit it. */
export function clearHistory() {
  undoSteps = [];
  redoSteps = [];
}
