// The held-out score against the number of labelled images.

import { number, plural, svgElement } from "./elements.js";

const TICKS = [0, 0.25, 0.5, 0.75, 1];
const MIN_IMAGES = 20; // so that the first rounds leave room for those to come
const MIN_LABEL_GAP = 34;

/** Rounds are {images, score, held_out, method}, with scores from 0 to 1. */
export function scoreChart(rounds, { width, height, hasAxes }) {
  const [left, right, top, bottom] = hasAxes ? [40, 24, 20, 44] : [5, 5, 5, 5];
  const most = Math.max(MIN_IMAGES, ...rounds.map((round) => round.images));
  const x = (images) => left + (images / most) * (width - left - right);
  const y = (score) => top + (1 - score) * (height - top - bottom);
  const text = (content, at, anchor, style = "") =>
    svgElement("text", { x: at[0], y: at[1], "text-anchor": anchor, class: style }, content);

  const last = rounds.at(-1);
  const chart = svgElement("svg", {
    viewBox: `0 0 ${width} ${height}`,
    role: "img",
    "aria-label": `The held-out score is ${last.score.toFixed(2)} after ${plural(last.images, "image")}.`,
  });
  for (const tick of hasAxes ? TICKS : [0, 1]) {
    chart.append(svgElement("path", { d: `M${left} ${y(tick)}H${width - right}`, class: "rule" }));
    if (hasAxes) chart.append(text(tick.toFixed(2), [left - 8, y(tick) + 4], "end"));
  }
  const points = rounds.map((round) => `${x(round.images)},${y(round.score)}`);
  chart.append(svgElement("polyline", { points: points.join(" ") }));

  let labelledAt = Infinity;
  for (const round of rounds.toReversed()) {
    const tip = `${round.score.toFixed(2)} with ${plural(round.images, "image")}, ${number(round.held_out)} held out (${round.method})`;
    chart.append(svgElement("circle", { cx: x(round.images), cy: y(round.score), r: hasAxes ? 4.5 : 2.5 }, svgElement("title", {}, tip)));
    if (!hasAxes || labelledAt - x(round.images) < MIN_LABEL_GAP) continue;
    labelledAt = x(round.images);
    chart.append(text(number(round.images), [labelledAt, y(0) + 18], "middle"));
    chart.append(text(round.score.toFixed(2), [labelledAt, y(round.score) - 9], "middle", "value"));
  }
  if (hasAxes) chart.append(text("Labelled images", [(left + width - right) / 2, height - 4], "middle"));
  return chart;
}
