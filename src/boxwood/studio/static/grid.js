// The Images screen. Only the rows in view exist in the page, and only their records are fetched.

import { get, ignoreRequestError, RequestError, withToken } from "./client.js";
import { addCommands } from "./commands.js";
import { button, byId, element, number, pathParts, plural, showNotice, span, swatch, toast } from "./elements.js";
import { boxDrawing } from "./figures.js";
import { clamp } from "./geometry.js";
import { rescan } from "./labelling.js";
import { classColour, className, isFinished, project, projectChanged, shownState, stateName } from "./project.js";
import { queue } from "./queue.js";
import { isShowing, screenChanged, showScreen } from "./screens.js";

const MIN_CELL_WIDTH = 190;
const CELL_HEIGHT = 204;
const GAP = 12;
const PAGE_SIZE = 100;
const MAX_PAGES = 12;
const BROWSED = 500; // the most images that one request lists
const SETTLE_MILLISECONDS = 60;
const TYPING_MILLISECONDS = 150;
const STATES = {
  all: "All", unfinished: "To do", started: "Started", labelled: "Labelled", empty: "Nothing here", problem: "Unreadable",
};

const scroller = byId("grid-scroller");
const sheet = byId("grid");

// The tab remembers them, so that a reload keeps them.
const filters = { state: "all", class_id: "", order: "name", search: "", ...JSON.parse(sessionStorage.getItem("grid")) };

let counts = {}; // by state, with the other filters
let total = null;
let cursor = 0;
let pages = new Map(); // by number: the images, or null while they are being fetched
let cells = new Map(); // by position in the list
let fetchTimer;
let typingTimer;

const imageAt = (index) => pages.get(Math.floor(index / PAGE_SIZE))?.[index % PAGE_SIZE];
const columnCount = () => Math.max(1, Math.floor((sheet.clientWidth + GAP) / (MIN_CELL_WIDTH + GAP)));

function query(offset, limit) {
  const chosen = Object.entries({ ...filters, state: filters.state === "all" ? "" : filters.state }).filter(([, value]) => value);
  return { ...Object.fromEntries(chosen), offset, limit };
}

async function fetchPage(page) {
  const into = pages;
  into.set(page, null);
  try {
    const answer = await get("images", query(page * PAGE_SIZE, PAGE_SIZE));
    if (into !== pages) return;
    pages.set(page, answer.images.map((image) => ({ ...image, hasOutlines: answer.outlined.includes(image.id) })));
    if (pages.size > MAX_PAGES) pages.delete(pages.keys().next().value);
    ({ total, counts } = answer);
    renderStates();
    render();
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    showNotice(byId("grid-notice"), "The images cannot be listed", error.message, button("primary", reload, "Try again"));
  }
}

function visibleRange() {
  const rowAt = (y) => Math.floor(y / (CELL_HEIGHT + GAP));
  const first = Math.max(rowAt(scroller.scrollTop) - 1, 0) * columnCount();
  const end = (rowAt(scroller.scrollTop + scroller.clientHeight) + 2) * columnCount();
  return [first, Math.min(end, total ?? end)];
}

function fetchVisible() {
  const [first, end] = visibleRange();
  for (let page = Math.floor(first / PAGE_SIZE); page <= Math.floor(end / PAGE_SIZE); page++) {
    if (!pages.has(page)) fetchPage(page);
  }
}

async function drawOutlines(image, drawing) {
  if (drawing.isConnected) drawing.replaceWith(boxDrawing(image, await get(`images/${image.id}/boxes`)));
}

function thumbnail(image) {
  if (image.problem) return span("thumbnail unreadable", image.id in project.replaced ? "The file has changed" : "Cannot be read");
  const picture = element("img", { src: withToken(`images/${image.id}/thumbnail`), alt: "", decoding: "async" });
  const frame = span("thumbnail", picture);
  picture.onerror = () => frame.replaceWith(thumbnail({ problem: true }));
  if (!image.width) return frame;
  const drawing = boxDrawing(image, image.boxes);
  frame.append(drawing);
  // The outlines wait for the thumbnail, so cells that are scrolled past ask for none.
  if (image.hasOutlines) picture.onload = () => drawOutlines(image, drawing).catch(ignoreRequestError);
  if (image.class_id !== null) {
    const style = isFinished(image.state) ? "chip" : "chip proposed";
    frame.append(span(style, swatch(classColour(image.class_id)), span("name", className(image.class_id))));
  }
  return frame;
}

function makeCell(image, index) {
  if (!image) return span("cell placeholder");
  const tag = span("tag", image.problem ? "Unreadable" : stateName(shownState(image)));
  tag.dataset.state = image.problem ? "problem" : shownState(image);
  const slash = image.name.lastIndexOf("/");
  const [folder, file] = [image.name.slice(0, slash + 1), image.name.slice(slash + 1)];
  const caption = span("caption", span("path name", ...pathParts(file)), span("path soft", ...pathParts(folder)), tag);
  const cell = button("cell", () => open(index), thumbnail(image), caption);
  cell.title = image.problem ? `${image.name}: ${image.problem}` : image.name;
  return cell;
}

function render() {
  const columns = columnCount();
  const width = (sheet.clientWidth + GAP) / columns;
  const [first, end] = visibleRange();
  const kept = new Map();
  for (let index = first; index < end; index++) {
    const image = imageAt(index);
    const old = cells.get(index);
    // While a page is fetched again, its old cells stay, so that nothing flickers.
    const contents = image ? JSON.stringify([image, className(image.class_id), shownState(image)]) : old?.contents;
    const cell = old && old.contents === contents ? old : { contents, node: sheet.appendChild(makeCell(image, index)) };
    cell.node.ariaCurrent = index === cursor;
    Object.assign(cell.node.style, {
      width: `${width - GAP}px`,
      height: `${CELL_HEIGHT}px`,
      left: `${(index % columns) * width}px`,
      top: `${Math.floor(index / columns) * (CELL_HEIGHT + GAP)}px`,
    });
    kept.set(index, cell);
  }
  for (const [index, cell] of cells) if (kept.get(index) !== cell) cell.node.remove();
  cells = kept;
  if (total === null) return;
  sheet.style.height = `${Math.ceil(total / columns) * (CELL_HEIGHT + GAP)}px`;
  byId("grid-total").textContent = plural(total, "image");
  byId("grid-notice").hidden = true;
  if (total === 0) showNotice(byId("grid-notice"), "No images match", "Choose another state or class, or change the search.");
}

function renderStates() {
  const chip = ([state, name]) => {
    const node = button("", () => filterBy({ state }), name, state in counts && span("soft", number(counts[state])));
    node.ariaPressed = state === filters.state;
    return node;
  };
  byId("grid-states").replaceChildren(...Object.entries(STATES).map(chip));
}

function renderFilters() {
  if (!project.classes.some((one) => String(one.id) === filters.class_id)) filters.class_id = "";
  byId("grid-class").replaceChildren(new Option("Any class", ""), ...project.classes.map((one) => new Option(one.name, one.id)));
  byId("grid-class").value = filters.class_id;
  byId("grid-order").value = filters.order;
  renderStates();
}

function reload() {
  if (!isShowing("images")) return;
  pages = new Map();
  renderFilters();
  render();
  fetchVisible();
}

function filterBy(changes) {
  sessionStorage.setItem("grid", JSON.stringify(Object.assign(filters, changes)));
  total = null;
  cursor = scroller.scrollTop = 0;
  reload();
}

/** What the import could not use. */
function renderNotes() {
  const videos = project.skipped_videos;
  byId("import-notes").hidden = project.notes.length === 0;
  byId("import-notes").textContent = project.notes.join("\n");
  byId("skipped-videos").hidden = videos.length === 0 || sessionStorage.getItem("dismissed-videos") === String(videos);
  byId("skipped-videos-text").textContent = `${plural(videos.length, "video")} in this labelled set ${videos.length === 1 ? "is" : "are"} left out: ${videos.join(", ")}`;
}

byId("skip-frames").onclick = () => {
  sessionStorage.setItem("dismissed-videos", project.skipped_videos);
  renderNotes();
};

byId("take-frames").onclick = async ({ target }) => {
  target.disabled = true;
  toast("Looking for the most varied frames…");
  await rescan("frames").finally(() => (target.disabled = false));
};

async function open(index) {
  const { id } = imageAt(index) ?? {};
  if (id === undefined) return;
  cursor = index;
  const { images } = await get("images", query(Math.max(index - PAGE_SIZE, 0), BROWSED));
  const ids = images.map((image) => image.id);
  const title = `From the grid: ${STATES[filters.state]}`;
  const onEnd = () => {
    showScreen("images");
    return queue.start();
  };
  await queue.browse({ title, ids: ids.includes(id) ? ids : [id], onEnd }, id);
  showScreen("label");
}

function moveCursor(key) {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount(), ArrowDown: columnCount() }[key];
  cursor = clamp(cursor + step, 0, total - 1);
  const top = Math.floor(cursor / columnCount()) * (CELL_HEIGHT + GAP);
  scroller.scrollTop = clamp(scroller.scrollTop, top + CELL_HEIGHT + 2 * GAP - scroller.clientHeight, top);
  render();
}

function nextFilter() {
  const states = Object.keys(STATES);
  filterBy({ state: states[(states.indexOf(filters.state) + 1) % states.length] });
}

addCommands("Grid", () => isShowing("images"), [
  { keys: ["ArrowLeft", "ArrowRight", "ArrowUp", "ArrowDown"], shown: "arrows", label: "Choose an image", repeats: true, when: () => total > 0, run: moveCursor },
  { keys: ["Enter"], label: "Open it", run: () => open(cursor) },
  { keys: ["F"], label: "Next filter", run: nextFilter },
  { id: "rescan", keys: ["Shift+R"], label: "Look for new images", run: () => rescan() },
  { keys: ["/"], label: "Search the names", run: () => byId("grid-search").select() },
]);

scroller.onscroll = () => {
  render();
  // Dragging the scroll bar passes many pages, and only the last is wanted.
  clearTimeout(fetchTimer);
  fetchTimer = setTimeout(fetchVisible, SETTLE_MILLISECONDS);
};
new ResizeObserver(() => isShowing("images") && scroller.onscroll()).observe(scroller);
for (const [id, name] of [["grid-class", "class_id"], ["grid-order", "order"]]) {
  byId(id).onchange = ({ target }) => {
    target.blur(); // gives the keys back
    filterBy({ [name]: target.value });
  };
}
byId("grid-search").value = filters.search;
byId("grid-search").oninput = ({ target }) => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => filterBy({ search: target.value.trim() }), TYPING_MILLISECONDS);
};
byId("grid-search").onkeydown = (event) => event.key === "Enter" && event.target.blur();
screenChanged.listen(reload);
projectChanged.listen(reload);
projectChanged.listen(renderNotes);
