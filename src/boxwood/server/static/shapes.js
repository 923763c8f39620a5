// A detection's mask, rotated box and key points, as SVG. The dashboard draws them too.

import { svg } from "./elements.js";

export const COLOURS = ["#00e070", "#ff6eb4", "#00b8ff", "#ffd600", "#b08cff", "#ff9633", "#96fff0"];
const SURE = 0.5; // the lowest score of a key point that is drawn

/** A mask in COCO's RLE as path data, in the image's pixels. */
export function maskPath({ size: [height], counts }) {
  const columns = [];
  let position = 0; // runs go down each column in turn, and the first is background
  decodeRle(counts).forEach((length, index) => {
    const end = position + length;
    while (index % 2 && position < end) {
      const y = position % height;
      const rows = Math.min(height - y, end - position);
      columns.push(`M${Math.floor(position / height)},${y}h1v${rows}h-1z`);
      position += rows;
    }
    position = end;
  });
  return columns.join("");
}

/** COCO's compressed run lengths: five bits a character, each relative to the last run but one. */
function decodeRle(text) {
  const runs = [];
  let value = 0;
  let weight = 1;
  for (const character of text) {
    const bits = character.charCodeAt(0) - 48;
    value += (bits & 31) * weight;
    weight *= 32;
    if (bits & 32) continue;
    if (bits & 16) value -= weight;
    runs.push(runs.length > 2 ? value + runs.at(-2) : value);
    [value, weight] = [0, 1];
  }
  return runs;
}

/** A colour for each detection's mask. Objects that touch get different ones. */
export function maskColours(detections) {
  const touches = (a, b) => a[0] <= b[2] && b[0] <= a[2] && a[1] <= b[3] && b[1] <= a[3];
  const chosen = [];
  detections.forEach(({ box }, row) => {
    const taken = chosen.filter((_, other) => touches(box, detections[other].box));
    const inTurn = COLOURS.map((_, step) => COLOURS[(row + step) % COLOURS.length]);
    chosen.push(inTurn.find((colour) => !taken.includes(colour)) ?? inTurn[0]);
  });
  return chosen;
}

/** The corners of a rotated box, clockwise from the top left one before it is turned. */
export function cornersOf([x, y, width, height, degrees]) {
  const [cos, sin] = [Math.cos, Math.sin].map((part) => part((degrees * Math.PI) / 180) / 2);
  return [[-width, -height], [width, -height], [width, height], [-width, height]].map(
    ([along, across]) => [x + along * cos - across * sin, y + along * sin + across * cos],
  );
}

/** The skeleton's edges in the current colour, and each sure point in a colour of its own. */
export function drawKeypoints(keypoints, skeleton, scale = 1) {
  const places = keypoints.map(([x, y, score]) => (score >= SURE ? [x * scale, y * scale] : null));
  const edges = (skeleton?.edges ?? []).map((ends) => ends.map((index) => places[index]));
  const lines = edges.filter((ends) => ends.every(Boolean)).map((ends) => `M${ends}`);
  const dots = places.flatMap((place, index) => {
    if (!place) return [];
    // A round cap on a line of no length, whose size does not follow the image's.
    const d = `M${place}h0`;
    const name = svg("title", {}, skeleton?.names[index] ?? index);
    const color = COLOURS[(index + 1) % COLOURS.length];
    return [svg("path", { class: "rim", d }), svg("path", { class: "dot", d, color }, name)];
  });
  return svg("g", { class: "keypoints" }, svg("path", { d: lines.join("") }), ...dots);
}
