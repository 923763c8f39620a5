// Small SVG drawings of an image's boxes and their shapes, for the grid, dialogs and notices.

import { withToken } from "./client.js";
import { svgElement } from "./elements.js";
import { scaleAndShift } from "./geometry.js";
import { boxColour, isProposal, keypointColour } from "./project.js";
import { cornersOf, labelledKeypoints, outlinePath, pathThrough, skeletonPath } from "./shapes.js";

const path = (name, d, style) => svgElement("path", { class: name, d, ...style });

function pathsOf(box, imageHeight, isMarked) {
  const colour = boxColour(box);
  const style = { stroke: colour, fill: isMarked ? colour : "none", "stroke-dasharray": isProposal(box) ? "4 3" : "none" };
  const paths = [path("box", pathThrough(cornersOf(box)), style)];
  if (box.outline) {
    const { scale, shift } = scaleAndShift(box.outline.box, box.box);
    paths.push(path("outline", outlinePath(box.outline, imageHeight), { fill: colour, transform: `translate(${shift}) scale(${scale})` }));
  }
  if (box.keypoints) paths.push(path("skeleton", skeletonPath(box), { stroke: colour }));
  for (const { index, point } of labelledKeypoints(box)) paths.push(path("keypoint", `M${point}h0`, { stroke: keypointColour(index) }));
  return paths;
}

/** A drawing of boxes, of which the `marked` ones are filled, to lay over their image. */
export function boxDrawing({ width, height }, boxes, marked = []) {
  const drawing = svgElement("svg", { class: "drawing", viewBox: `0 0 ${width} ${height}` });
  for (const box of boxes) drawing.append(...pathsOf(box, height, marked.includes(box)));
  return drawing;
}

/** The same, with the image in it. */
export function boxedImage(image, boxes, marked) {
  const drawing = boxDrawing(image, boxes, marked);
  drawing.classList.add("boxed");
  drawing.prepend(svgElement("image", { href: withToken(`images/${image.id}/view`), width: image.width, height: image.height }));
  return drawing;
}
