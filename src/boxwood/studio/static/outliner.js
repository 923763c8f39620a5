// Click to outline: the clicks and box of one object, and the outlines that the server offers.

import { get, ignoreRequestError, post, RequestError, sleep } from "./client.js";
import { editor, Tool } from "./editor.js";
import { plural, Signal } from "./elements.js";
import { contains } from "./geometry.js";
import { className } from "./project.js";
import { queue } from "./queue.js";

const POLL_MILLISECONDS = 300;
const MAX_CLICKS = 32;
const FINAL_STATES = ["ready", "failed", "not_installed"];

class Outliner {
  changed = new Signal();
  status = { state: "off", message: null, ready: false };
  outlines = [];
  #clicks = [];
  #box = null;
  #choice = 0;
  #preparations = 0;
  #questions = 0;
  #isAsking = false;

  get isReady() {
    return this.status.ready;
  }

  get hasPrompt() {
    return this.#clicks.length > 0 || this.#box !== null;
  }

  get isBusy() {
    return this.#isAsking || !FINAL_STATES.includes(this.status.state);
  }

  /** What is happening, in one sentence. */
  get summary() {
    if (!this.isReady) return `${this.status.message ?? "Getting the image ready…"} Dragging still draws a box.`;
    if (!this.hasPrompt) return "Click an object, or drag a rough box round it.";
    if (this.outlines.length) return `Outline ${this.#choice + 1} of ${this.outlines.length}. Click to add a part, Shift+click to leave one out.`;
    return this.#isAsking ? "Outlining…" : `Found nothing at ${plural(this.#clicks.length, "click")}. Click again, or drag a box.`;
  }

  /** Have the open image and the next ones encoded, and wait for the open one. */
  async prepare() {
    const preparation = ++this.#preparations;
    const isOn = editor.tool === Tool.OUTLINE && editor.draft !== null && !editor.problem;
    const wasOn = this.status.state !== "off";
    this.status = { state: isOn ? "loading" : "off", message: null, ready: false };
    this.clear();
    if (!isOn) {
      if (wasOn) await post("outline/prepare", { images: [] }).catch(ignoreRequestError);
      return;
    }
    const { id } = editor.draft;
    let status = await this.#request(post("outline/prepare", { images: [id] }));
    while (preparation === this.#preparations) {
      this.status = status;
      this.changed.emit();
      if (status.ready) await Promise.all([this.#ask(), this.encodeAhead().catch(ignoreRequestError)]);
      if (FINAL_STATES.includes(status.state)) return;
      await sleep(POLL_MILLISECONDS);
      status = await this.#request(get(`outline/images/${id}`));
    }
  }

  /** Tell the encoder which images come next, once that is known. */
  async encodeAhead() {
    if (this.isReady) await post("outline/prepare", { images: [editor.draft.id, ...queue.upcomingIds] });
  }

  addClick([x, y], positive) {
    const { width, height } = editor.draft.image;
    const canStart = positive || this.hasPrompt;
    if (!canStart || !contains([0, 0, width, height], [x, y]) || this.#clicks.length >= MAX_CLICKS) return;
    this.#clicks.push({ x, y, positive });
    editor.set({ selected: -1 });
    this.#ask();
  }

  setBox(box) {
    // A box elsewhere starts the next object, which keeps the last one.
    const last = this.outlines[this.#choice]?.box;
    if (last && !contains(box, [(last[0] + last[2]) / 2, (last[1] + last[3]) / 2])) this.keep();
    this.#box = box;
    editor.set({ selected: -1 });
    this.#ask();
  }

  chooseNext(step) {
    this.#choice = (this.#choice + step + this.outlines.length) % this.outlines.length;
    this.changed.emit();
  }

  keep() {
    if (!this.outlines.length) return;
    editor.add(this.#candidate());
    this.clear();
  }

  clear() {
    this.#questions++;
    this.#clicks = [];
    this.#box = null;
    this.#isAsking = false;
    this.outlines = [];
    this.changed.emit();
  }

  paint(painter) {
    if (this.outlines.length) painter.box({ ...this.#candidate(), origin: "proposed" });
    else if (this.#box) painter.box({ ...editor.newBox(this.#box), origin: "proposed" });
    for (const click of this.#clicks) painter.click(click);
  }

  #candidate() {
    const { box, polygons } = this.outlines[this.#choice];
    const made = editor.newBox(box);
    return { ...made, outline: { box: made.box, polygons } };
  }

  async #ask() {
    this.changed.emit();
    if (!this.hasPrompt || !this.isReady) return;
    const question = ++this.#questions;
    const prompt = { clicks: this.#clicks, box: this.#box, label: className(editor.classId) };
    this.#isAsking = true;
    this.changed.emit();
    const { outlines = [], ...status } = await this.#request(post(`outline/images/${editor.draft.id}`, prompt));
    if (question !== this.#questions) return;
    if (!FINAL_STATES.includes(status.state)) {
      await sleep(POLL_MILLISECONDS);
      if (question === this.#questions) this.#ask();
      return;
    }
    Object.assign(this, { outlines, status });
    this.#choice = 0;
    this.#isAsking = false;
    this.changed.emit();
  }

  async #request(answer) {
    try {
      return await answer;
    } catch (error) {
      if (!(error instanceof RequestError)) throw error;
      return { state: "failed", message: error.message, ready: false };
    }
  }
}

export const outliner = new Outliner();
