// The round handles of a box: one for each key point, and two that turn it.
//
// A handle has a point, a name, and shifted(box, shift), which gives the box after a drag. That of a
// labelled key point has demoted(box). Any other has a colour, since the box's drawing lacks it.

import { clamp, difference, direction, turned } from "./geometry.js";
import { keypointColour, project } from "./project.js";
import { isLabelled, isVisible, keypointsOf, labelledKeypoints, rotatedBoxOf, Score, turnedBy, withKeypoint } from "./shapes.js";

const SPACING = 16; // screen pixels between a box and a handle outside it, and between two of those
const ROW_LENGTH = 12;

/** A box that is not selected has only those of its labelled key points. */
export function handlesOf(box, { scale, image }, isSelected) {
  const labelled = labelledKeypoints(box).map(({ index, point }) => ({
    ...keypointHandle(index, point, image),
    demoted: (one) => withKeypoint(one, index, isVisible(one.keypoints[index]) ? [...point, Score.OCCLUDED] : [0, 0, Score.UNLABELLED]),
  }));
  if (!isSelected || box.kind === "region") return labelled;
  return [...labelled, ...unlabelledKeypoints(box, SPACING / scale, image), ...turningHandles(box, SPACING / scale, image)];
}

/** The nearest handle within reach of a point, if there is one. */
export function handleAt(handles, point, reach) {
  const distance = (handle) => Math.hypot(...difference(handle.point, point));
  return handles.filter((handle) => distance(handle) <= reach).sort((a, b) => distance(a) - distance(b))[0];
}

function keypointHandle(index, [x, y], { width, height }) {
  function shifted(box, [dx, dy]) {
    const keypoint = keypointsOf(box)[index];
    const score = isLabelled(keypoint) ? keypoint[2] : Score.VISIBLE;
    return withKeypoint(box, index, [clamp(x + dx, 0, width), clamp(y + dy, 0, height), score]);
  }
  return { point: [x, y], name: project.skeleton.names[index], shifted };
}

/** They wait in rows below the box, to be dragged into place. */
function unlabelledKeypoints(box, spacing, image) {
  const [left, , , bottom] = box.box;
  return keypointsOf(box).flatMap((keypoint, index) => {
    if (isLabelled(keypoint)) return [];
    const point = [left + spacing * (index % ROW_LENGTH), bottom + spacing * (1 + Math.floor(index / ROW_LENGTH))];
    return [{ ...keypointHandle(index, point, image), colour: keypointColour(index) }];
  });
}

/** One beyond each end of the long axis. A project of upright boxes has none, as they would be in the way. */
function turningHandles(box, spacing, image) {
  if (!box.rotated_box && !project.has_rotated_boxes) return [];
  const [x, y, width, , degrees] = rotatedBoxOf(box);
  return [degrees, degrees + 180].map((angle) => {
    const [armX, armY] = turned([width / 2 + spacing, 0], angle);
    const shifted = (one, [dx, dy]) => turnedBy(one, direction([armX + dx, armY + dy]) - angle, image);
    return { point: [x + armX, y + armY], name: "Turn", colour: "#fff", shifted };
  });
}
