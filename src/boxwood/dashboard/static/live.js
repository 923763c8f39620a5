// A camera's latest frame with its tracks, lines and zones; and the screen of all cameras.

import { get, poll } from "./client.js";
import { byId, element, svg } from "./elements.js";
import { clockOf, dayOf, linkTo, stateBadge } from "./parts.js";
import { COLOURS, cornersOf, drawKeypoints, maskPath } from "./shapes.js";

const MIN_PAUSE_MS = 200;
const PAUSE_MS_A_CAMERA = 80; // so that a wall of cameras takes little from their models
const MAX_CAPTIONS = 20;
const MIN_CAPTION_WIDTH = 600; // of the view, in screen pixels
const ARROW = 22; // screen pixels

export class CameraView {
  frame = null; // the latest one, as the server describes it
  shapes = { counted: [], regions: [], ignored: [] };
  edited = null; // lines and zones to show in place of the server's
  hasHandles = false;
  isOnScreen = true;

  constructor(name, signal) {
    this.name = name;
    this.image = element("span", ""); // until the first frame
    this.overlay = svg("svg", {});
    this.notice = element("div", "notice");
    this.node = element("div", "camera-view", this.image, this.overlay, this.notice);
    const sizes = new ResizeObserver(() => this.draw());
    const visibility = new IntersectionObserver((changes) => {
      this.isOnScreen = changes.at(-1).isIntersecting;
    });
    for (const observer of [sizes, visibility]) {
      observer.observe(this.node);
      signal.addEventListener("abort", () => observer.disconnect());
    }
  }

  /** Screen pixels for each pixel of the frame. */
  get scale() {
    return this.node.clientWidth / this.frame.size[0];
  }

  async update() {
    if (!this.isOnScreen) return;
    const query = { camera: this.name, width: this.node.clientWidth, shown: this.frame?.number };
    const { frame, shapes, image } = await get("frame", query);
    if (image) {
      const next = Object.assign(new Image(), { src: image, alt: "" });
      await next.decode(); // before it is shown, so that the boxes move with it
      this.image.replaceWith(next);
      this.image = next;
      this.node.style.setProperty("--aspect", frame.size[0] / frame.size[1]);
    }
    Object.assign(this, { frame, shapes });
    this.draw();
  }

  /** Say so where the image is not the present. */
  showState({ state, cause }) {
    const time = this.frame?.time;
    const age = time ? `Last frame: ${dayOf(time)} ${clockOf(time)}` : "";
    const sentences = [cause ?? (state === "ended" ? "Its video has ended." : "Connecting…"), age];
    this.notice.replaceChildren(...sentences.map((text) => element("p", "", text)));
    this.notice.hidden = state === "ok";
  }

  draw() {
    if (!this.frame) return;
    const scale = this.scale;
    const onScreen = (points) => points.map(([x, y]) => [x * scale, y * scale]);
    const area = (kind) => (points) => svg("polygon", { class: kind, points: onScreen(points) });
    const { tracks, skeleton, verdict, score } = this.frame;
    const hasRoom = tracks.length <= MAX_CAPTIONS && this.node.clientWidth >= MIN_CAPTION_WIDTH;
    const inside = new Map(this.frame.occupancy);
    this.overlay.replaceChildren(
      ...this.shapes.regions.map(area("region")),
      ...this.shapes.ignored.map(area("ignored")),
      ...tracks.map((track) => drawTrack(track, skeleton, scale, hasRoom)),
      ...(this.edited ?? this.shapes.counted).map(({ kind, name, points }) => {
        const label = kind === "zone" && inside.has(name) ? `${name}: ${inside.get(name)}` : name;
        return this.drawShape(kind, label, onScreen(points));
      }),
      ...(verdict
        ? [svg("text", { class: "verdict", x: 10, y: 24 }, `${verdict} ${score.toFixed(2)}`)]
        : []),
    );
  }

  drawShape(kind, label, points) {
    const path = kind === "line" ? `M${points}${arrowPath(points)}` : `M${points}Z`;
    const [x, y] = points[0];
    const isRight = x > 0.7 * this.node.clientWidth;
    const place = {
      x: x + (isRight ? -10 : 10),
      y: Math.max(y - 8, 18),
      "text-anchor": isRight ? "end" : "start",
    };
    const handles = this.hasHandles
      ? points.map(([cx, cy]) => svg("circle", { cx, cy, r: 6 }))
      : [];
    const strokes = ["halo", "stroke"].map((name) => svg("path", { class: name, d: path }));
    return svg("g", { class: kind }, ...strokes, ...handles, svg("text", place, label));
  }
}

function drawTrack(found, skeleton, scale, hasRoom) {
  const { track, class: name, speed, segmentation, rotated_box: rotated, keypoints } = found;
  const [left, top, right, bottom] = found.box.map((edge) => edge * scale);
  const points = rotated && cornersOf(rotated).map((corner) => corner.map((at) => at * scale));
  const [x, y] = points?.reduce((best, one) => (one[1] < best[1] - 1 ? one : best)) ?? [left, top];
  const mask = segmentation && { class: "mask", d: maskPath(segmentation), transform: `scale(${scale})` };
  const caption = `${name} ${track}${speed == null ? "" : `, ${speed.toFixed(1)} m/s`}`;
  return svg(
    "g",
    { class: "track", color: COLOURS[track % COLOURS.length] },
    ...(mask ? [svg("path", mask)] : []),
    points ? svg("polygon", { points }) : svg("rect", { x, y, width: right - x, height: bottom - y }),
    ...(keypoints ? [drawKeypoints(keypoints, skeleton, scale)] : []),
    svg("text", { x, y: Math.max(y - 4, 12) }, hasRoom ? caption : track),
  );
}

/** From the middle of a line, in the direction of a forward crossing. */
function arrowPath([[x0, y0], [x1, y1]]) {
  const length = Math.hypot(x1 - x0, y1 - y0) / ARROW;
  if (!length) return "";
  const [dx, dy] = [(y1 - y0) / length, (x0 - x1) / length];
  const at = (along, across) => [
    (x0 + x1) / 2 + along * dx + across * dy,
    (y0 + y1) / 2 + along * dy - across * dx,
  ];
  return `M${at(0, 0)} ${at(1, 0)}M${at(0.65, 0.3)} ${at(1, 0)} ${at(0.65, -0.3)}`;
}

/** Keep a view's notice, and a `status` beside it, up to date with its camera's health. */
export function followHealth(site, view, status, signal) {
  function show() {
    const health = site.cameras.find((camera) => camera.name === view.name);
    const rate = health.state === "ok" ? `${health.fps.toFixed(1)} fps ` : "";
    status.replaceChildren(element("span", "soft", rate), stateBadge(health.state));
    view.showState(health);
  }
  site.addEventListener("change", show, { signal });
  show();
}

export function showLive({ site, signal }) {
  const pauseMs = Math.max(MIN_PAUSE_MS, PAUSE_MS_A_CAMERA * site.cameras.length);
  const tiles = site.cameras.map(({ name }) => {
    const view = new CameraView(name, signal);
    const status = element("span", "status");
    const title = element("div", "toolbar", element("b", "name", name), status);
    const tile = element("a", "tile", view.node, title);
    tile.href = linkTo({ screen: "camera", camera: name });
    followHealth(site, view, status, signal);
    return { tile, view };
  });
  byId("tiles").replaceChildren(...tiles.map(({ tile }) => tile));
  for (const { view } of tiles) poll(() => view.update(), pauseMs, signal);
}
