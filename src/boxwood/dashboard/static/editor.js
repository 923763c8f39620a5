// One camera's screen: its live view, and its lines and zones. Each edit is saved at once.

import { get, poll, send } from "./client.js";
import { byId, element } from "./elements.js";
import { CameraView, followHealth } from "./live.js";
import { dayOf, directionWords, linkTo, number } from "./parts.js";
import { Pen } from "./pen.js";

const FRAME_MS = 100;
const COUNTS_MS = 2000;
const HINTS = {
  line: "Drag from one end to the other. The arrow shows forward. Esc cancels.",
  zone: "Click each corner, and then the first one again. Esc cancels.",
  none:
    "Drag a shape or a corner to move it. Changes take effect at once. " +
    "An object counts by the middle of its bottom edge.",
};

export function showEditor({ site, camera = site.cameras[0].name, signal }) {
  const view = new CameraView(camera, signal);
  const isTracking = site.tracking.includes(camera);
  byId("camera-name").textContent = camera;
  byId("camera-counts").href = linkTo({ screen: "counts", camera });
  byId("camera-events").href = linkTo({ screen: "events", camera });
  byId("camera-view").replaceChildren(view.node);
  byId("editor").hidden = !isTracking;
  followHealth(site, view, byId("camera-state"), signal);
  const editor = isTracking ? new Editor(site, view, signal) : null;
  poll(() => (editor ?? view).update(), FRAME_MS, signal);
  if (editor) poll(() => editor.updateCounts(), COUNTS_MS, signal);
}

class Editor {
  history = []; // the shapes before each edit
  requests = Promise.resolve(); // one at a time, so that no older answer replaces a newer one
  pending = null; // the shapes that are being saved
  listed = null; // the shapes in the list, as JSON
  today = { series: [], periods: [] };

  constructor(site, view, signal) {
    Object.assign(this, { site, view, signal });
    view.hasHandles = true;
    this.pen = new Pen(view, this, signal);
    for (const kind of ["line", "zone"]) {
      const toggle = () => this.pen.choose(this.pen.tool === kind ? null : kind);
      byId(`add-${kind}`).addEventListener("click", toggle, { signal });
    }
    const undo = () => this.save(this.history.pop(), { isUndo: true });
    byId("undo").addEventListener("click", undo, { signal });
    this.showError("");
    this.render();
  }

  get shapes() {
    return this.pending ?? this.view.shapes.counted;
  }

  inTurn(request) {
    const answer = this.requests.then(request);
    this.requests = answer.catch(() => {});
    return answer;
  }

  async update() {
    await this.inTurn(() => this.view.update());
    this.render();
  }

  async updateCounts() {
    const day = dayOf(this.site.now);
    this.today = await get("counts", {
      camera: this.view.name,
      first: day,
      last: day,
      period: "day",
    });
    this.render();
  }

  /** A name that has no counts today, since counts go by name. */
  unusedName(kind) {
    const taken = new Set([...this.shapes, ...this.today.series].map(({ name }) => name));
    let count = 1;
    while (taken.has(`${kind}${count}`)) count += 1;
    return `${kind}${count}`;
  }

  async save(shapes, { isUndo = false } = {}) {
    const before = this.shapes;
    const ofKind = (kind) => {
      const chosen = shapes.filter((shape) => shape.kind === kind);
      return Object.fromEntries(chosen.map(({ name, points }) => [name, points]));
    };
    const body = JSON.stringify({ lines: ofKind("line"), zones: ofKind("zone") });
    this.pending = shapes;
    this.render();
    try {
      await this.inTurn(async () => {
        const answer = await send("shapes", { camera: this.view.name }, { method: "PUT", body });
        this.view.shapes = await answer.json();
      });
      if (!isUndo) this.history.push(before);
      this.showError("");
    } catch (error) {
      this.showError(`Not saved. ${error.message}`);
    }
    if (this.pending === shapes) this.pending = null;
    this.render();
  }

  showError(message) {
    byId("editor-error").textContent = message;
    byId("editor-error").hidden = !message;
  }

  render() {
    if (this.signal.aborted) return;
    const { pen, view, shapes } = this;
    view.edited = pen.preview ?? shapes;
    view.draw();
    view.node.classList.toggle("drawing", pen.tool !== null);
    for (const kind of ["line", "zone"]) {
      byId(`add-${kind}`).ariaPressed = pen.tool === kind;
      byId(`add-${kind}`).disabled = !view.frame;
    }
    byId("undo").disabled = !this.history.length;
    byId("editor").ariaBusy = this.pending !== null;
    const hint = HINTS[pen.tool ?? "none"];
    if (byId("hint").textContent !== hint) byId("hint").textContent = hint;
    // Rows are rebuilt only if they must be, since that would interrupt typing or a click.
    const listed = JSON.stringify(shapes.map(({ kind }) => kind));
    if (listed !== this.listed) {
      this.listed = listed;
      byId("shapes").replaceChildren(...shapes.map(({ kind }, index) => this.row(kind, index)));
    }
    shapes.forEach((shape, index) => {
      const row = byId("shapes").children[index];
      const input = row.querySelector("input");
      if (input !== document.activeElement) input.value = shape.name;
      row.querySelector("p").textContent = this.describe(shape);
    });
  }

  row(kind, index) {
    const change = (changes) =>
      this.save(this.shapes.with(index, { ...this.shapes[index], ...changes }));
    const button = (label, onclick) => Object.assign(element("button", "", label), { onclick });
    const input = Object.assign(element("input", ""), { ariaLabel: `The ${kind}'s name` });
    input.addEventListener("change", () => {
      const name = input.value.trim();
      const others = this.shapes.filter((one, at) => at !== index && one.kind === kind);
      const isFree = name && !others.some((one) => one.name === name);
      if (isFree) change({ name });
      else this.showError(`Not saved. Give each ${kind} a name of its own.`);
      input.blur();
    });
    const flip = button("Flip", () => change({ points: this.shapes[index].points.toReversed() }));
    const remove = button("Delete", () => this.save(this.shapes.toSpliced(index, 1)));
    const controls = element("div", "toolbar", input, ...(kind === "line" ? [flip] : []), remove);
    return element("li", "", controls, element("p", "soft"));
  }

  describe({ kind, name, points }) {
    const counts = this.today.periods[0]?.counts;
    const count = (direction) => {
      const isWanted = (one) =>
        one.kind === kind && one.name === name && one.direction === direction;
      return number(counts[this.today.series.findIndex(isWanted)] ?? 0);
    };
    if (!counts) return "Today: no data";
    if (kind === "zone") return `Today: ${count("enter")} entered`;
    return `Today: ${count("forward")} forward (${directionWords(points)[0]}), ${count("backward")} backward`;
  }
}
