// Click to outline: the clicks and box of one object, and the outlines that the server offers.
// An object that has been begun ends in one of two ways. The user drops it, or it is kept:
// by Enter, by the next rough box, or by leaving the tool, the image, the screen or the page.

import { get, ignoreRequestError, post, RequestError, sleep } from "./client.js";
import { editor, Tool } from "./editor.js";
import { plural, Signal, toast } from "./elements.js";
import { contains } from "./geometry.js";
import { className } from "./project.js";
import { queue } from "./queue.js";
import { screenChanged } from "./screens.js";

const POLL_MILLISECONDS = 300;
const MAX_CLICKS = 32;
const FINAL_STATES = ["ready", "failed", "not_installed"];

/** The server's status, with a failed request as a failed status. */
async function statusOf(request) {
  try {
    return await request;
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    return { state: "failed", message: error.message, ready: false };
  }
}

/** A rough box and some clicks, and their outlines. A further click makes a new prompt. */
class Prompt {
  outlines = [];
  choice = 0;
  /** A promise while the server is being asked, and otherwise null. */
  asking = null;

  constructor(box, clicks, previous = null) {
    Object.assign(this, { box, clicks, previous });
  }

  /** The chosen outline as a box of this class; failing that the rough box, or null. */
  toBox(classId) {
    const outline = this.outlines[this.choice];
    if (!outline) return this.box && editor.newObject(this.box, classId);
    const made = editor.newObject(outline.box, classId);
    return { ...made, outline: { box: made.box, polygons: outline.polygons } };
  }

  /** Resolves to the image's status. */
  async ask(imageId, label) {
    for (;;) {
      const question = { clicks: this.clicks, box: this.box, label };
      const { outlines = [], ...status } = await statusOf(post(`outline/images/${imageId}`, question));
      this.outlines = outlines;
      if (FINAL_STATES.includes(status.state)) return status;
      await sleep(POLL_MILLISECONDS);
    }
  }
}

class Outliner {
  changed = new Signal();
  status = { state: "off", message: null, ready: false };
  #prompt = null;
  /** Prompts that were kept before their answers came, each with its class. */
  #awaited = new Map();
  #allKept = Promise.resolve();
  #preparations = 0;

  get isReady() {
    return this.status.ready;
  }

  get hasFailed() {
    return this.status.state === "failed";
  }

  get hasPrompt() {
    return this.#prompt !== null;
  }

  get hasWork() {
    return this.hasPrompt || this.#awaited.size > 0;
  }

  get outlines() {
    return this.#prompt?.outlines ?? [];
  }

  get isBusy() {
    return Boolean(this.#prompt?.asking) || this.#awaited.size > 0 || !FINAL_STATES.includes(this.status.state);
  }

  /** What is happening, in one sentence. */
  get summary() {
    const prompt = this.#prompt;
    if (!this.isReady) return `${this.status.message ?? "Getting the image ready…"} Dragging still draws a box.`;
    if (!prompt) return "Click an object, or drag a rough box round it.";
    if (prompt.asking) return "Outlining…";
    if (this.outlines.length) return `Outline ${prompt.choice + 1} of ${this.outlines.length}. Click to add a part, Shift+click to leave one out.`;
    return prompt.box ? "Found nothing here. Click the object, or keep the box." : `Found nothing at ${plural(prompt.clicks.length, "click")}. Click again, or drag a box.`;
  }

  /** Have the open image and the next ones encoded, and wait for the open one. It retries a failure. */
  async prepare() {
    const preparation = ++this.#preparations;
    const isOn = editor.tool === Tool.OUTLINE && editor.draft !== null && !editor.problem;
    const wasOn = this.status.state !== "off";
    this.status = { state: isOn ? "loading" : "off", message: null, ready: false };
    this.changed.emit();
    if (!isOn) {
      if (wasOn) await post("outline/prepare", { images: [] }).catch(ignoreRequestError);
      return;
    }
    const { id } = editor.draft;
    let status = await statusOf(post("outline/prepare", { images: [id] }));
    while (preparation === this.#preparations) {
      this.status = status;
      this.#setPrompt(this.#prompt);
      if (status.ready) await this.encodeAhead().catch(ignoreRequestError);
      if (FINAL_STATES.includes(status.state)) return;
      await sleep(POLL_MILLISECONDS);
      status = await statusOf(get(`outline/images/${id}`));
    }
  }

  /** Tell the encoder which images come next, once that is known. */
  async encodeAhead() {
    if (this.isReady) await post("outline/prepare", { images: [editor.draft.id, ...queue.upcomingIds] });
  }

  addClick([x, y], positive) {
    const { width, height } = editor.draft.image;
    const { box = null, clicks = [] } = this.#prompt ?? {};
    const canStart = positive || this.hasPrompt;
    if (!canStart || !contains([0, 0, width, height], [x, y]) || clicks.length >= MAX_CLICKS) return;
    this.#setPrompt(new Prompt(box, [...clicks, { x, y, positive }], this.#prompt));
  }

  /** A rough box always begins another object, since one object may lie inside the next. */
  startBox(box) {
    this.keep();
    this.#setPrompt(new Prompt(box, []));
  }

  undoStep() {
    this.#setPrompt(this.#prompt.previous);
  }

  chooseNext(step) {
    this.#prompt.choice = (this.#prompt.choice + step + this.outlines.length) % this.outlines.length;
    this.changed.emit();
  }

  drop() {
    this.#setPrompt(null);
  }

  dropAll() {
    this.#awaited.clear();
    this.drop();
  }

  /** Keep the object in hand. Resolves once every object that was kept is on the image. */
  keep() {
    const prompt = this.#prompt;
    if (!prompt) return this.#allKept;
    this.#prompt = null;
    this.#awaited.set(prompt, editor.classId);
    if (prompt.asking) this.#allKept = Promise.all([this.#allKept, prompt.asking]).then(() => this.#add(prompt));
    else this.#add(prompt);
    this.changed.emit();
    return this.#allKept;
  }

  paint(painter) {
    for (const [prompt, classId] of [...this.#awaited, [this.#prompt, editor.classId]]) {
      // The last outline stays in view until that of a correcting click has come.
      const box = (prompt?.asking && prompt.previous ? prompt.previous : prompt)?.toBox(classId);
      if (box) painter.box({ ...box, origin: "proposed" });
      for (const click of prompt?.clicks ?? []) painter.click(click);
    }
  }

  #add(prompt) {
    const classId = this.#awaited.get(prompt);
    if (!this.#awaited.delete(prompt)) return;
    // If the last click got no answer, the outline that the user saw is better than none.
    let answered = prompt;
    while (answered && !answered.outlines.length) answered = answered.previous;
    const box = (answered ?? prompt).toBox(classId);
    if (box) editor.add(box, { select: !this.hasPrompt && !editor.isDragging });
    else toast("No outline had been found for your click, so no box was added.");
    this.changed.emit();
  }

  #setPrompt(prompt) {
    this.#prompt = prompt;
    if (prompt) editor.select(-1); // so that a digit changes this object's class, and no other's
    if (prompt && this.isReady && !prompt.asking && !prompt.outlines.length) prompt.asking = this.#ask(prompt);
    this.changed.emit();
  }

  async #ask(prompt) {
    const preparation = this.#preparations;
    const status = await prompt.ask(editor.draft.id, className(editor.classId));
    prompt.asking = null;
    if (preparation === this.#preparations) this.status = status;
    this.changed.emit();
  }
}

export const outliner = new Outliner();

editor.beforeLeaving.push(() => outliner.keep());
screenChanged.listen(() => outliner.keep());
addEventListener("beforeunload", () => void outliner.keep());
