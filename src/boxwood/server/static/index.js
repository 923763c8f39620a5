// Sends an image to /predict, and draws whatever the answer holds: boxes, shapes or probabilities.

import { byId, element, svg } from "./elements.js";
import { COLOURS, drawKeypoints, maskColours, maskPath } from "./shapes.js";

const MAX_ROWS = 100;
const MAX_BOXES = 1000;
const MAX_CAPTIONS = 30;
const MAX_LISTED_CLASSES = 12;
const MASK_SIDE = 1600; // pixels; masks are drawn no larger

let card; // the answer of /model
let file; // the image on show
let isImageShown; // a promise: false for a file that cannot be shown
let imageSize; // [width, height] of the upright original, which the boxes are in
let threshold = null; // null takes the model's own
let latestRequest = 0;

const colourOf = (name) => COLOURS[Math.max(card.classes.indexOf(name), 0) % COLOURS.length];
const plural = (count, one, many) => `${count} ${count === 1 ? one : many}`;

async function send(path, options = {}) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer. Check that it is still running.");
  });
  byId("login").hidden = response.status !== 401;
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

const call = async (path, options) => (await send(path, options)).json();

function showError(message) {
  byId("error").textContent = message;
  byId("error").hidden = !message;
}

async function loadCard() {
  try {
    card = await call("model");
  } catch (error) {
    const needsFirstToken = !byId("login").hidden && !sessionStorage.getItem("token");
    showError(needsFirstToken ? "" : error.message);
    return;
  }
  const names = card.classes.slice(0, MAX_LISTED_CLASSES);
  if (card.classes.length > names.length) names.push("…");
  const classes = plural(card.classes.length, "class", "classes");
  document.title = `${card.name} · Boxwood`;
  byId("name").textContent = card.name;
  byId("about").textContent = `${card.method} · ${classes}: ${names.join(", ")}`;
  byId("workspace").hidden = false;
  if (card.input === "clip") askForClips();
  showError("");
  showThreshold();
}

function askForClips() {
  byId("file").accept = "video/*,.mkv,.ts,.dav";
  byId("prompt-title").textContent = "Drop a video clip here";
  byId("summary").textContent = "No clip yet";
  byId("image").hidden = true;
  byId("video").hidden = false;
}

function showThreshold() {
  if (!card.thresholds) return;
  byId("threshold-row").hidden = false;
  byId("threshold").value = threshold ?? Math.min(...Object.values(card.thresholds));
  byId("threshold-value").value = threshold?.toFixed(2) ?? "own";
  byId("reset").disabled = threshold === null;
}

function chooseFile(chosen) {
  if (!chosen || !card) return;
  file = chosen;
  isImageShown = showImage(chosen);
  predict();
}

async function predict() {
  if (!file) return;
  const request = ++latestRequest;
  const body = new FormData();
  body.append("file", file);
  clearResult("Working…");
  const isVisible = await isImageShown; // first, since a server may have room for only one upload
  if (request !== latestRequest) return;
  const started = performance.now();
  try {
    const query = threshold === null ? "" : `?threshold=${threshold}`;
    const record = await call(`predict${query}`, { method: "POST", body });
    const milliseconds = Math.round(performance.now() - started);
    if (request !== latestRequest) return;
    byId("timing").textContent = `${file.name} · ${milliseconds} ms`;
    showRecord(record, isVisible);
  } catch (error) {
    if (request !== latestRequest) return;
    clearResult("No answer");
    showError(error.message);
  }
}

function clearResult(summary) {
  showError("");
  byId("summary").textContent = summary;
  byId("timing").textContent = file.name;
  byId("scores").replaceChildren();
  byId("boxes").replaceChildren();
  byId("masks").width = 0;
  byId("raw").hidden = true;
}

function showRecord(record, isVisible) {
  byId("json").textContent = JSON.stringify(record, null, 2);
  byId("raw").hidden = false;
  // A multi-label answer lists its classes, and is unsure only of an unfamiliar image.
  const answer = record.classes ? record.classes.join(", ") || "None of the classes" : record.class;
  byId("summary").textContent = answer ?? "Done";
  if (answer === "unsure") byId("summary").textContent += ": unlike the training images";
  else if (record.sure === false) byId("summary").textContent += ": under the threshold";
  if (record.probabilities) {
    showScores(Object.entries(record.probabilities).sort((a, b) => b[1] - a[1]));
  }
  if (record.verdict) {
    const { verdict, reason, score, defects } = record;
    byId("summary").textContent = reason ? `${verdict} (${reason})` : verdict;
    showScores([["score", score]]);
    if (isVisible) drawDetections(defects.map((defect) => ({ ...defect, class: verdict })));
  }
  if (record.regions) {
    const found = record.regions.filter((region) => region.share).sort((a, b) => b.share - a.share);
    byId("summary").textContent = found.length ? "Share of the image" : "Nothing found";
    const percent = (share) => `${(100 * share).toFixed(1)}%`.padStart(5, "\u2007"); // as wide as a digit
    showScores(found.map((region) => [region.class, region.share]), percent);
    if (isVisible) drawMasks(found, found.map((region) => colourOf(region.class)));
  }
  if (record.detections) {
    const { detections } = record;
    const objects = plural(detections.length, "object", "objects");
    byId("summary").textContent = detections.length ? objects : "Nothing found";
    showScores(detections.map((found) => [found.class, found.score]));
    if (isVisible) drawDetections(detections.slice(0, MAX_BOXES));
  }
}

function showScores(scores, format = (score) => score.toFixed(2)) {
  const rows = scores.slice(0, MAX_ROWS).map(([name, score]) => {
    const bar = element("span", "bar", element("i", ""));
    const row = element("li", "", element("span", "name", name), bar, format(score));
    row.style.setProperty("--colour", colourOf(name));
    row.style.setProperty("--score", score);
    return row;
  });
  if (scores.length > MAX_ROWS) rows.push(element("li", "soft", `${scores.length - MAX_ROWS} more`));
  byId("scores").replaceChildren(...rows);
}

function drawDetections(detections) {
  const [width, height] = imageSize;
  const percent = (share) => `${100 * share}%`;
  const boxes = detections.map((found, rank) => {
    const [x0, y0, x1, y1] = found.rotated_box ? beforeRotation(found.rotated_box) : found.box;
    const box = element("span", "box");
    box.style.inset = [y0 / height, 1 - x1 / width, 1 - y1 / height, x0 / width].map(percent).join(" ");
    if (found.rotated_box) box.style.rotate = `${found.rotated_box[4]}deg`;
    box.style.setProperty("--colour", colourOf(found.class));
    box.title = `${found.class} ${found.score.toFixed(2)}`;
    if (rank < MAX_CAPTIONS) box.append(element("span", "caption", box.title));
    return box;
  });
  const skeletons = detections
    .filter((found) => found.keypoints)
    .map((found) => svg("g", { color: colourOf(found.class) }, drawKeypoints(found.keypoints, card.skeleton)));
  const overlay = svg("svg", { viewBox: [0, 0, width, height] }, ...skeletons.reverse());
  byId("boxes").replaceChildren(...boxes.reverse(), overlay); // the best on top
  const masked = detections.filter((found) => found.segmentation);
  drawMasks(masked, maskColours(masked));
}

function beforeRotation([x, y, width, height]) {
  return [x - width / 2, y - height / 2, x + width / 2, y + height / 2];
}

function drawMasks(detections, colours) {
  if (!detections.length) return;
  const [width, height] = imageSize;
  const canvas = byId("masks");
  const scale = Math.min(1, MASK_SIDE / Math.max(width, height));
  canvas.width = width * scale;
  canvas.height = height * scale;
  const context = canvas.getContext("2d");
  context.scale(scale, scale);
  colours.forEach((colour, row) => {
    context.fillStyle = colour;
    context.fill(new Path2D(maskPath(detections[row].segmentation)));
  });
}

/** The image as the server decodes it. Browsers lack some formats, and rotate others differently. */
async function fetchPreview(chosen) {
  const response = await send("preview", { method: "POST", body: chosen });
  return { blob: await response.blob(), size: response.headers.get("Original-Size").split("x").map(Number) };
}

/** Resolves to whether an image or video element can show a file. */
function load(node, blob) {
  URL.revokeObjectURL(node.src);
  node.src = URL.createObjectURL(blob);
  return new Promise((resolve) => {
    node.onload = node.onloadedmetadata = node.onerror = ({ type }) => resolve(type !== "error");
  });
}

async function showImage(chosen) {
  const isClip = card.input === "clip";
  // If the preview is refused, so is the prediction, which shows why.
  const preview = isClip ? { blob: chosen } : await fetchPreview(chosen).catch(() => null);
  if (chosen !== file) return false;
  imageSize = preview?.size;
  const isVisible = preview !== null && (await load(byId(isClip ? "video" : "image"), preview.blob));
  byId("view").hidden = !isVisible;
  byId("prompt").hidden = isVisible;
  byId("prompt-title").textContent = "That file cannot be shown";
  return isVisible;
}

byId("file").addEventListener("change", ({ target }) => {
  chooseFile(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
});
addEventListener("paste", (event) => chooseFile(event.clipboardData.files[0]));
addEventListener("dragover", (event) => {
  event.preventDefault();
  byId("stage").classList.add("dragging");
});
addEventListener("dragleave", () => byId("stage").classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  byId("stage").classList.remove("dragging");
  chooseFile(event.dataTransfer.files[0]);
});
byId("threshold").addEventListener("input", ({ target }) => {
  threshold = target.valueAsNumber;
  showThreshold();
});
byId("threshold").addEventListener("change", predict);
byId("reset").addEventListener("click", () => {
  threshold = null;
  showThreshold();
  predict();
});
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  loadCard();
});

if (location.hash.startsWith("#token=")) {
  sessionStorage.setItem("token", location.hash.slice("#token=".length));
  history.replaceState(null, "", location.pathname);
}
await loadCard();
