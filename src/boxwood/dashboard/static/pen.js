// Drawing and moving lines and zones with a mouse or a finger. Points are in the frame's pixels.

const REACH = 12; // screen pixels within which the pointer takes a corner or a line
const SNAP = 8; // screen pixels within which a point goes to the frame's edge

const distance = ([x0, y0], [x1, y1]) => Math.hypot(x1 - x0, y1 - y0);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function segmentDistance(point, start, end) {
  const [dx, dy] = [end[0] - start[0], end[1] - start[1]];
  const along = ((point[0] - start[0]) * dx + (point[1] - start[1]) * dy) / (dx * dx + dy * dy);
  const share = clamp(along, 0, 1);
  return distance(point, [start[0] + share * dx, start[1] + share * dy]);
}

/** By the even-odd rule. */
function contains(corners, [x, y]) {
  const crossed = corners.filter(([x0, y0], index) => {
    const [x1, y1] = corners.at(index - 1);
    return y0 > y !== y1 > y && x < x0 + ((y - y0) * (x1 - x0)) / (y1 - y0);
  });
  return crossed.length % 2 === 1;
}

export class Pen {
  tool = null; // "line" or "zone" while one is being added
  corners = []; // of that shape, so far
  grip = null; // while a shape is dragged: its index, any corner's, and where the drag began
  preview = null; // all shapes as they would be if the pointer were released

  constructor(view, editor, signal) {
    Object.assign(this, { view, editor });
    const listen = (type, handle) => {
      const listener = (event) => {
        if (!view.frame || !event.isPrimary || event.button > 0) return;
        if (type === "pointerdown") view.node.setPointerCapture(event.pointerId);
        handle(this.pointOf(event));
        editor.render();
      };
      view.node.addEventListener(type, listener, { signal });
    };
    listen("pointerdown", (point) => this.press(point));
    listen("pointermove", (point) => this.move(point));
    listen("pointerup", (point) => this.release(point));
    listen("pointercancel", () => this.choose(null));
    addEventListener("keydown", (event) => this.pressKey(event), { signal });
  }

  get reach() {
    return REACH / this.view.scale;
  }

  choose(tool) {
    Object.assign(this, { tool, corners: [], grip: null, preview: null });
    this.editor.render();
  }

  pointOf(event) {
    const { left, top } = this.view.node.getBoundingClientRect();
    const { scale, frame } = this.view;
    return [event.clientX - left, event.clientY - top].map((offset, axis) => {
      if (offset < SNAP) return 0;
      return offset > frame.size[axis] * scale - SNAP
        ? frame.size[axis]
        : Math.round(offset / scale);
    });
  }

  press(point) {
    if (!this.tool) {
      this.grip = this.gripAt(point);
      return;
    }
    // A second click on the last corner, as in a double click, closes a zone too.
    const isRepeat = [this.corners[0], this.corners.at(-1)].some(
      (corner) => corner && distance(corner, point) < this.reach,
    );
    if (isRepeat) this.finish();
    else if (this.tool === "zone" || !this.corners.length) this.corners.push(point);
    this.move(point);
  }

  move(point) {
    const { shapes } = this.editor;
    if (this.grip) {
      const { index } = this.grip;
      this.preview = shapes.with(index, { ...shapes[index], points: this.dragged(point) });
    } else if (this.corners.length) {
      this.preview = [...shapes, { kind: this.tool, name: "", points: [...this.corners, point] }];
    } else if (!this.tool) {
      this.view.node.classList.toggle("movable", this.gripAt(point) !== null);
    }
  }

  release(point) {
    if (this.grip) {
      const { preview, grip } = this;
      this.choose(null);
      if (preview && distance(grip.start, point) > this.reach / 4) this.editor.save(preview);
    } else if (this.tool === "line" && this.corners.length) {
      if (distance(this.corners[0], point) < this.reach) return; // a second click will end it
      this.corners.push(point);
      this.finish();
    }
  }

  pressKey(event) {
    if (event.key === "Escape") this.choose(null);
    if (event.key === "Enter" && this.corners.length) {
      event.preventDefault(); // it would press the tool's button
      this.finish();
    }
  }

  finish() {
    const { tool: kind, corners: points, editor } = this;
    if (points.length < (kind === "line" ? 2 : 3)) return;
    this.choose(null);
    editor.save([...editor.shapes, { kind, name: editor.unusedName(kind), points }]);
  }

  /** What the pointer would take: a corner, or else a line, or else a zone. */
  gripAt(start) {
    const { shapes } = this.editor;
    for (const [index, { points }] of shapes.entries()) {
      const corner = points.findIndex((point) => distance(point, start) < this.reach);
      if (corner >= 0) return { index, corner, start };
    }
    const index = shapes.findIndex(({ kind, points }) =>
      kind === "line" ? segmentDistance(start, ...points) < this.reach : contains(points, start),
    );
    return index < 0 ? null : { index, corner: null, start };
  }

  /** The points of the gripped shape, which stays whole within the frame. */
  dragged(point) {
    const { index, corner, start } = this.grip;
    const { points } = this.editor.shapes[index];
    if (corner !== null) return points.with(corner, point);
    const [dx, dy] = this.view.frame.size.map((side, axis) => {
      const values = points.map((one) => one[axis]);
      return clamp(point[axis] - start[axis], -Math.min(...values), side - Math.max(...values));
    });
    return points.map(([x, y]) => [x + dx, y + dy]);
  }
}
