// The open image, the selection, the tool and the class in hand, and the edits that can be made.

import { draftChanged, loadDraft } from "./drafts.js";
import { byId, Signal, toast } from "./elements.js";
import { area, rounded, shortSide } from "./geometry.js";
import { currentClass, isProposal, project, projectChanged, uncheckedClasses } from "./project.js";
import { isAt, movedTo, ownBox } from "./shapes.js";
import { Viewport } from "./viewport.js";

export const Tool = Object.freeze({ BOX: Symbol("box"), REGION: Symbol("region"), OUTLINE: Symbol("outline") });

const MIN_SIDE = 1; // image pixels

const accepted = (box) => (isProposal(box) ? { ...box, origin: "accepted" } : box);

class Editor {
  changed = new Signal();
  opened = new Signal();
  /** Called, and awaited, before the open image gives way to another or to none. */
  beforeLeaving = [];
  viewport = new Viewport(byId("stage"));
  draft = null;
  /** Why the open image cannot be shown, or null. */
  problem = null;
  isLoading = false;
  isDragging = false;
  /** An index into `boxes`, or -1. */
  selected = -1;
  tool = Tool.BOX;
  classId = null;
  hidesBoxes = false;
  #openings = 0;
  #lastDrawn = null;

  get boxes() {
    return this.draft?.labels.boxes ?? [];
  }

  /** The classes that the open image is back for. */
  get uncheckedClasses() {
    return this.draft ? uncheckedClasses(this.draft.labels) : [];
  }

  get selectedBox() {
    return this.boxes[this.selected];
  }

  /** Whether a box is selected because the user chose it, and not because it was just drawn. */
  get hasChosenBox() {
    return this.selectedBox !== undefined && this.selectedBox !== this.#lastDrawn;
  }

  /** Whether the user is looking at the image that an edit would change. */
  get isReady() {
    return this.draft !== null && !this.problem && !this.isLoading;
  }

  set(changes) {
    Object.assign(this, changes);
    this.changed.emit();
  }

  select(index) {
    this.#lastDrawn = null;
    this.set({ selected: index });
  }

  #leave() {
    this.set({ isLoading: true });
    return Promise.all(this.beforeLeaving.map((finish) => finish()));
  }

  async open(id, prefetched) {
    const opening = ++this.#openings;
    try {
      await this.#leave();
      const draft = await loadDraft(id, prefetched);
      const view = draft.image.problem ? null : await this.viewport.load(id, draft.image.checksum);
      if (!view) await draft.refresh();
      if (opening !== this.#openings) return;
      const problem = view ? null : (draft.image.problem ?? "could not be loaded by the browser.");
      this.viewport.show(draft.image, view);
      this.set({ draft, problem, selected: -1, hidesBoxes: false, isLoading: false });
      this.opened.emit();
    } finally {
      if (opening === this.#openings) this.set({ isLoading: false });
    }
  }

  async close() {
    const opening = ++this.#openings;
    await this.#leave();
    if (opening !== this.#openings) return;
    this.viewport.show(null, null);
    this.set({ draft: null, problem: null, selected: -1, isLoading: false });
    this.opened.emit();
  }

  /** The index of the smallest box at a point, so that one inside another can be reached. */
  boxAt(point, margin) {
    const hits = [...this.boxes.entries()].filter(([, one]) => isAt(one, point, margin));
    hits.sort(([, a], [, b]) => area(ownBox(a)) - area(ownBox(b)));
    return hits[0]?.[0] ?? -1;
  }

  selectNext(step) {
    const first = step > 0 ? 0 : -1;
    const index = this.selected < 0 ? first : this.selected + step;
    this.select((index + this.boxes.length) % this.boxes.length);
  }

  newObject(corners, classId) {
    return { box: rounded(corners), class_id: classId, kind: "object", origin: "drawn" };
  }

  /** A box that the tool in hand would make. */
  newBox(corners) {
    return this.tool === Tool.REGION ? { ...this.newObject(corners, null), kind: "region" } : this.newObject(corners, this.classId);
  }

  add(box, { select = true } = {}) {
    if (shortSide(box.box) < MIN_SIDE) return;
    if (select) [this.selected, this.#lastDrawn] = [this.boxes.length, box];
    this.draft.edit({ boxes: [...this.boxes, box] });
  }

  #changeSelected(changes) {
    const box = { ...this.selectedBox, ...changes, origin: "drawn", score: null };
    this.draft.edit({ boxes: this.boxes.with(this.selected, box) });
  }

  /** Put a moved, resized or turned version of the selected box in its place. */
  replaceSelected(box) {
    if (Math.min(shortSide(box.box), shortSide(ownBox(box))) >= MIN_SIDE) this.#changeSelected(box);
  }

  reshapeSelected(corners) {
    this.replaceSelected(movedTo(this.selectedBox, corners));
  }

  /** Draw with this class from now on, and give it to the selected box. */
  chooseClass(classId) {
    this.set({ classId });
    const box = this.selectedBox;
    if (!this.isReady || !box || box.class_id === classId) return;
    this.#changeSelected({ class_id: classId, kind: box.kind === "region" ? "object" : box.kind });
  }

  keepSelected() {
    this.draft.edit({ boxes: this.boxes.with(this.selected, accepted(this.selectedBox)) });
  }

  removeBoxes(shouldGo) {
    const boxes = this.boxes.filter((box) => !shouldGo(box));
    this.selected = -1;
    this.draft.edit({ boxes });
  }

  /** Mark the image as done, which accepts the proposals that are on it. */
  finish(changes = {}) {
    const { state, boxes } = this.draft.labels;
    const isDone = state === "done" && this.uncheckedClasses.length === 0;
    if (isDone && !Object.keys(changes).length && !boxes.some(isProposal)) return;
    const finished_for = Math.max(0, ...project.classes.map((one) => one.since));
    this.draft.edit({ state: "done", boxes: boxes.map(accepted), score: null, finished_for, ...changes });
  }

  /** An image that is back for a new class has none of that class, and keeps its other boxes. */
  markEmpty() {
    if (this.uncheckedClasses.length) return this.finish({ boxes: this.boxes.filter((box) => !isProposal(box)) });
    const count = this.boxes.filter((box) => !isProposal(box)).length;
    if (count) toast(`Removed every box from ${this.draft.image.name}. Undo brings them back.`);
    this.finish({ boxes: [] });
  }
}

export const editor = new Editor();

draftChanged.listen((draft, { isReplaced, hasOtherFile }) => {
  if (draft !== editor.draft) return;
  editor.set({ selected: isReplaced ? -1 : editor.selected });
  if (hasOtherFile && !editor.isLoading) editor.open(draft.id);
});

projectChanged.listen(() => {
  editor.draft?.followMerges();
  const classId = currentClass(editor.classId);
  const exists = project.classes.some((one) => one.id === classId);
  editor.set({ classId: exists ? classId : (project.classes[0]?.id ?? null) });
});
