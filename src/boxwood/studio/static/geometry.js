// Boxes are [x0, y0, x1, y1] and points are [x, y], in pixels of the upright full image.

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const rounded = (values) => values.map((value) => Math.round(value * 100) / 100);
export const difference = ([ax, ay], [bx, by]) => [ax - bx, ay - by];
export const area = ([x0, y0, x1, y1]) => (x1 - x0) * (y1 - y0);
export const shortSide = ([x0, y0, x1, y1]) => Math.min(x1 - x0, y1 - y0);

export function contains([x0, y0, x1, y1], [x, y], margin = 0) {
  return x >= x0 - margin && x <= x1 + margin && y >= y0 - margin && y <= y1 + margin;
}

/** The box between two opposite corners, clipped to the image. */
export function between([ax, ay], [bx, by], { width, height }) {
  return [
    clamp(Math.min(ax, bx), 0, width),
    clamp(Math.min(ay, by), 0, height),
    clamp(Math.max(ax, bx), 0, width),
    clamp(Math.max(ay, by), 0, height),
  ];
}

/** The box shifted as far as the image allows. Its size stays. */
export function moved([x0, y0, x1, y1], [dx, dy], { width, height }) {
  const x = clamp(dx, -x0, width - x1);
  const y = clamp(dy, -y0, height - y1);
  return [x0 + x, y0 + y, x1 + x, y1 + y];
}

/** The box with some edges shifted. An edge is an index into the box. */
export function resized(box, edges, shift, size) {
  const [x0, y0, x1, y1] = box.map((value, edge) => value + (edges.includes(edge) ? shift[edge % 2] : 0));
  return between([x0, y0], [x1, y1], size);
}

/** The edges within reach of a point: none, one, or two at a corner. */
export function edgesNear(box, point, reach) {
  if (!contains(box, point, reach)) return [];
  const edges = [];
  for (const axis of [0, 1]) {
    // The middle half of a small box stays free, so that it can still be moved.
    const inward = Math.min(reach, (box[axis + 2] - box[axis]) / 4);
    if (point[axis] <= box[axis] + inward) edges.push(axis);
    else if (point[axis] >= box[axis + 2] - inward) edges.push(axis + 2);
  }
  return edges;
}

/** The scale and shift, each as [x, y], that move and stretch one box onto another. */
export function scaleAndShift(from, to) {
  const scale = [0, 1].map((axis) => (to[axis + 2] - to[axis]) / (from[axis + 2] - from[axis]));
  return { scale, shift: scale.map((factor, axis) => to[axis] - from[axis] * factor) };
}

/** Flat x, y, x, y... coordinates, such as a point or a box, scaled and then shifted. */
export const transformed = (values, { scale, shift }) =>
  values.map((value, index) => value * scale[index % 2] + shift[index % 2]);

/** A point turned about the origin, clockwise on the screen. */
export function turned([x, y], degrees) {
  const [cos, sin] = [Math.cos, Math.sin].map((ratio) => ratio((degrees * Math.PI) / 180));
  return [x * cos - y * sin, x * sin + y * cos];
}

/** The direction of a vector, in degrees clockwise from the x axis. */
export const direction = ([x, y]) => (Math.atan2(y, x) * 180) / Math.PI;
