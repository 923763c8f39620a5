// What an object may have beside its upright box: an outline, a rotated box and key points.
// A rotated box is [centre x, centre y, width, height, degrees clockwise], and a key point is
// [x, y, score]. They follow their box as in structures/rotated.py and structures/keypoints.py.

import { between, contains, difference, direction, resized, rounded, scaleAndShift, transformed, turned } from "./geometry.js";
import { project } from "./project.js";

export const Score = Object.freeze({ UNLABELLED: 0, OCCLUDED: 0.5, VISIBLE: 1 });

export const hasShapes = (box) => Boolean(box.outline || box.rotated_box || box.keypoints);
export const withoutShapes = (box) => ({ ...box, outline: null, rotated_box: null, keypoints: null, area: null });

/** The box at other corners, with its shapes moved and stretched as it is. An outline is fitted when it is drawn or saved. */
export function movedTo(box, corners) {
  const transform = scaleAndShift(box.box, rounded(corners));
  return {
    ...box,
    box: rounded(corners),
    area: null,
    rotated_box: box.rotated_box && stretched(box.rotated_box, transform),
    keypoints: box.keypoints?.map(([x, y, score]) => [...transformed([x, y], transform), score]),
  };
}

// Rotated boxes

/** The same rectangle, with the longer side as its width and an angle from -90 up to 90. */
function canonical([x, y, width, height, degrees]) {
  const angle = height > width ? degrees + 90 : degrees;
  return [x, y, Math.max(width, height), Math.min(width, height), angle - 180 * Math.floor((angle + 90) / 180)];
}

/** Unequal scales make a parallelogram. The result keeps its long axis and its area. */
function stretched([x, y, width, height, degrees], transform) {
  const [scaleX, scaleY] = transform.scale;
  const axis = transformed(turned([1, 0], degrees), { ...transform, shift: [0, 0] });
  const stretch = Math.hypot(...axis);
  return canonical([...transformed([x, y], transform), width * stretch, (height * scaleX * scaleY) / stretch, direction(axis)]);
}

/** An object's rotated box or, if it has none, its upright box as one. */
export function rotatedBoxOf({ rotated_box, box: [x0, y0, x1, y1] }) {
  return rotated_box ?? canonical([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, 0]);
}

// A rotated box is grabbed and resized in its own axes, which start at its centre. An upright box's are the image's.

export function ownBox({ box, rotated_box }) {
  if (!rotated_box) return box;
  const [, , width, height] = rotated_box;
  return [-width / 2, -height / 2, width / 2, height / 2];
}

export const toOwnAxes = ({ rotated_box: rotated }, point) => (rotated ? turned(difference(point, rotated), -rotated[4]) : point);

export function fromOwnAxes({ rotated_box: rotated }, point) {
  return rotated ? turned(point, rotated[4]).map((value, axis) => value + rotated[axis]) : point;
}

export const isAt = (box, point, margin) => contains(ownBox(box), toOwnAxes(box, point), margin);

/** The four corners that are drawn, clockwise. */
export function cornersOf(box) {
  const [x0, y0, x1, y1] = ownBox(box);
  return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]].map((corner) => fromOwnAxes(box, corner));
}

/** The object with another rotated box, and the upright box around that. Its outline and key points stay where they are. */
function withRotatedBox(box, rotated, size) {
  const changed = { ...box, rotated_box: canonical(rotated), area: null };
  const extreme = (choose) => [0, 1].map((axis) => choose(...cornersOf(changed).map((corner) => corner[axis])));
  const upright = rounded(between(extreme(Math.min), extreme(Math.max), size));
  const outline = box.outline && { ...box.outline, box: transformed(upright, scaleAndShift(box.box, box.outline.box)) };
  return { ...changed, box: upright, outline };
}

export function turnedBy(box, degrees, size) {
  const rotated = rotatedBoxOf(box);
  return withRotatedBox(box, rotated.with(4, rotated[4] + degrees), size);
}

/** The object with some edges of its `ownBox` shifted. The shift is in the image's axes. */
export function withEdgesShifted(box, edges, shift, size) {
  if (!box.rotated_box) return movedTo(box, resized(box.box, edges, shift, size));
  const degrees = box.rotated_box[4];
  const ownShift = turned(shift, -degrees);
  const [x0, y0, x1, y1] = ownBox(box).map((value, edge) => value + (edges.includes(edge) ? ownShift[edge % 2] : 0));
  const centre = fromOwnAxes(box, [(x0 + x1) / 2, (y0 + y1) / 2]);
  return withRotatedBox(box, [...centre, Math.abs(x1 - x0), Math.abs(y1 - y0), degrees], size);
}

// Key points

export const isLabelled = (keypoint) => keypoint[2] >= Score.OCCLUDED;
export const isVisible = (keypoint) => keypoint[2] > Score.OCCLUDED;

/** One key point for each name of the skeleton, labelled or not. */
export const keypointsOf = (box) => box.keypoints ?? project.skeleton?.names.map(() => [0, 0, Score.UNLABELLED]) ?? [];

/** Each as {index, point}. */
export function labelledKeypoints({ keypoints }) {
  return (keypoints ?? []).flatMap((one, index) => (isLabelled(one) ? [{ index, point: one.slice(0, 2) }] : []));
}

export function withKeypoint(box, index, keypoint) {
  const keypoints = keypointsOf(box).with(index, keypoint);
  return { ...box, keypoints: keypoints.some(isLabelled) ? keypoints : null };
}

// Path data, which both SVG and a canvas can draw

export const pathThrough = (points) => `M${points.flat().join(" ")}Z`;

/** The edges of the skeleton whose two ends are labelled. */
export function skeletonPath({ keypoints }, place = (point) => point) {
  const edges = (project.skeleton?.edges ?? []).map((edge) => edge.map((index) => keypoints[index]));
  return edges.filter((ends) => ends.every(isLabelled)).map((ends) => pathThrough(ends.map(([x, y]) => place([x, y])))).join("");
}

/** A mask's pixels as [x, y0, y1]. Its runs go down the columns of an image of this height. */
function stripsOf(runs, height) {
  const strips = [];
  let start = 0;
  for (const [index, length] of runs.entries()) {
    const end = start + length;
    const isObject = index % 2 === 1;
    while (isObject && start < end) {
      const [x, y] = [Math.floor(start / height), start % height];
      strips.push([x, y, Math.min(end - x * height, height)]);
      start = (x + 1) * height;
    }
    start = end;
  }
  return strips;
}

/** The inside of an outline, at the box that it was made for. */
export function outlinePath({ polygons, runs }, height) {
  if (!runs) return polygons.map(pathThrough).join("");
  return stripsOf(runs, height).map(([x, y0, y1]) => `M${x} ${y0}h1V${y1}h-1Z`).join("");
}

/** Its edge. Between two columns of a mask, that starts or stops at each end of their strips. */
export function edgePath(outline, height) {
  if (!outline.runs) return outlinePath(outline, height);
  const ends = stripsOf(outline.runs, height).flatMap(([x, y0, y1]) => [[x, y0], [x, y1]]);
  const corners = ends.flatMap(([x, y]) => [[x, y], [x + 1, y]]);
  const downColumns = corners.toSorted(([ax, ay], [bx, by]) => ax - bx || ay - by);
  return [...corners, ...downColumns].map((corner, index) => (index % 2 ? "L" : "M") + corner).join("");
}
