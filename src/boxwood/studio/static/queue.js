// Which image comes next: the most instructive unfinished one, or the next of a list being browsed.

import { get, ignoreRequestError, sleep } from "./client.js";
import { editor } from "./editor.js";
import { Signal } from "./elements.js";
import { refreshProject } from "./project.js";
import { saver } from "./saver.js";

const PREFETCHED = 2;
const MAX_SKIPPED = 90;
const FLUSH_MILLISECONDS = 1000;

class Queue {
  /** Emitted when the next images are known. */
  planned = new Signal();
  /** A list from another screen: {title, ids, onEnd()}. Null while labelling unfinished images. */
  list = null;
  #ids = [];
  #position = -1;
  #upcoming = [];

  get upcomingIds() {
    const ahead = [...this.#ids.slice(this.#position + 1), ...this.#upcoming.map((image) => image.id)];
    return ahead.slice(0, PREFETCHED);
  }

  get hasPrevious() {
    return this.#position > 0;
  }

  /** Label the unfinished images, from the one given or the most instructive. */
  async start(id) {
    this.list = null;
    this.#ids = id === undefined ? [] : [id];
    this.#position = -1;
    this.#upcoming = [];
    await this.next();
  }

  async browse(list, id) {
    this.list = list;
    this.#ids = list.ids;
    this.#upcoming = [];
    await this.#go(list.ids.indexOf(id));
  }

  previous() {
    return this.#go(this.#position - 1);
  }

  /** Show an image that undo or redo has changed. */
  revisit(id) {
    const position = this.#ids.lastIndexOf(id);
    return position < 0 ? this.start(id) : this.#go(position);
  }

  async next() {
    if (this.#position + 1 < this.#ids.length) return this.#go(this.#position + 1);
    if (this.list) return this.list.onEnd();
    editor.set({ isLoading: true });
    try {
      const image = this.#upcoming.shift() ?? (await this.#findNext());
      if (image) return await this.#go(this.#ids.push(image.id) - 1, image);
      await refreshProject(); // so that the counts agree that none is left
      this.#position = this.#ids.length;
      await editor.close();
    } finally {
      editor.set({ isLoading: false });
    }
  }

  /** Find the next images, and load them before they are asked for. */
  async plan() {
    const draft = editor.draft;
    if (!draft) return;
    if (!this.list) {
      const unseen = (await this.#unfinished()).filter((image) => !this.#wasSeen(image));
      // Opening an image also finds its size and outlines, which a list leaves out.
      const upcoming = await Promise.all(unseen.slice(0, PREFETCHED).map(({ id }) => get(`images/${id}`)));
      if (draft !== editor.draft || editor.isLoading || this.list) return;
      this.#upcoming = upcoming.filter((image) => !image.problem);
    }
    this.planned.emit();
    for (const id of this.upcomingIds) await editor.viewport.load(id, this.#upcoming.find((one) => one.id === id)?.checksum);
  }

  async #go(position, prefetched) {
    await editor.open(this.#ids[position], prefetched);
    this.#position = position;
    editor.changed.emit();
    this.plan().catch(ignoreRequestError);
  }

  #wasSeen({ id }) {
    return this.#ids.slice(-MAX_SKIPPED).includes(id);
  }

  async #unfinished() {
    const count = Math.min(this.#ids.length, MAX_SKIPPED) + PREFETCHED;
    const after = editor.draft ? { after: editor.draft.id } : {};
    return (await get("next", { count, ...after })).images;
  }

  /** Skipped images come round again once the others are done. */
  async #findNext() {
    if (!saver.failure) await Promise.race([saver.flush(), sleep(FLUSH_MILLISECONDS)]);
    const images = await this.#unfinished();
    const longestAgo = images.toSorted((a, b) => this.#ids.lastIndexOf(a.id) - this.#ids.lastIndexOf(b.id));
    return longestAgo[0];
  }
}

export const queue = new Queue();
