// The list of classes beside the image, and the dialog that renames, merges and deletes them.

import { post, put, remove, RequestError } from "./client.js";
import { addCommands } from "./commands.js";
import { editor } from "./editor.js";
import { button, byId, element, kbd, number, plural, span, swatch, toast } from "./elements.js";
import { applyClass, applyNewClass } from "./labelling.js";
import { classColour, className, isClassifying, project, projectChanged, refreshProject, setProject } from "./project.js";
import { saver } from "./saver.js";
import { isShowing } from "./screens.js";
import { needsSetup } from "./setup.js";

const DIGITS = [..."1234567890"];

const search = byId("class-search");
let highlighted = 0; // the row that Enter picks while searching

const typed = () => search.value.trim();

function matches() {
  const text = typed().toLowerCase();
  const found = project.classes.filter((one) => one.name.toLowerCase().includes(text));
  if (!text) return found;
  return found.sort((a, b) => a.name.length - b.name.length); // an exact match comes first
}

function pick(classId) {
  search.blur();
  applyClass(classId);
}

/** Resolves to the new class's id. */
async function addClass(name) {
  const answer = await post("classes", { name });
  setProject(answer);
  return answer.classes.at(-1).id;
}

function addTyped() {
  const addition = addClass(typed());
  search.blur();
  return applyNewClass(addition);
}

function render() {
  const current = isClassifying() ? editor.draft?.labels.class_id : editor.classId;
  const rows = matches().map((one) => {
    const digit = DIGITS[project.classes.indexOf(one)];
    const row = button(
      "item", () => pick(one.id),
      swatch(classColour(one.id)), span("name", one.name), span("soft", number(one.count)), digit ? kbd(digit) : null,
    );
    row.title = one.name;
    row.ariaCurrent = !typed() && one.id === current;
    return row;
  });
  if (typed() && !project.classes.some((one) => one.name.toLowerCase() === typed().toLowerCase())) {
    rows.push(button("item", addTyped, span("name", `Add “${typed()}”`)));
  }
  highlighted = (highlighted + rows.length) % rows.length || 0;
  if (typed()) rows[highlighted].ariaCurrent = true;
  byId("class-list").replaceChildren(...rows.map((row) => element("li", {}, row)));
}

search.oninput = () => {
  highlighted = 0;
  render();
};

search.onblur = () => {
  search.value = "";
  render();
};

// Leaving the field rebuilds the list, which would swallow a click on it.
byId("class-list").onmousedown = (event) => {
  event.preventDefault();
  event.stopPropagation();
};

search.onkeydown = (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") search.blur();
  if (event.key === "Enter" && typed()) byId("class-list").children[highlighted].firstChild.click();
  if (event.key === "ArrowDown" || event.key === "ArrowUp") {
    highlighted += event.key === "ArrowDown" ? 1 : -1;
    render();
  }
};

/** Make a change on the server, and show its result or its refusal in the dialog. */
async function change(request) {
  byId("classes-error").hidden = true;
  try {
    await saver.flush();
    setProject(await request());
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    byId("classes-error").textContent = error.message;
    byId("classes-error").hidden = false;
    repeatHiddenRefusal();
  }
}

/** Closing the dialog sends a typed name, and would hide the answer. */
function repeatHiddenRefusal() {
  if (!byId("classes-dialog").open && !byId("classes-error").hidden) toast(byId("classes-error").textContent);
}

byId("classes-dialog").addEventListener("close", repeatHiddenRefusal);

async function removeClass(request) {
  await change(request);
  renderDialog();
}

function mergeQuestion(one, into) {
  const elsewhere = one.total - one.count;
  const kinds = isClassifying() ? "unfinished" : "on unfinished images or ignored";
  const changes = plural(one.total, "label") + (elsewhere ? ` (${number(elsewhere)} ${kinds})` : "");
  const more = one.unchecked - into.unchecked;
  const recheck = more > 0 ? ` ${plural(more, "earlier image")} will need checking for “${into.name}”.` : "";
  return `Merge “${one.name}” into “${into.name}”? This changes ${changes}, and cannot be undone.${recheck}`;
}

/** The question has the counts as they are now, with this tab's last edits and another tab's. */
async function confirmMerge(id, into) {
  await saver.flush();
  await refreshProject();
  const pair = [id, into].map((wanted) => project.classes.find((one) => one.id === wanted));
  if (!pair.every(Boolean)) return renderDialog();
  byId("merge-question").textContent = mergeQuestion(...pair);
  byId("merge").hidden = false;
  byId("merge-yes").onclick = () => removeClass(() => post(`classes/${id}/merge`, { into }));
  byId("merge-no").onclick = renderDialog;
}

function dialogRow({ id, name, total: count }) {
  const field = element("input", { value: name, ariaLabel: `Name of ${name}` });
  field.onchange = async () => {
    await change(() => put(`classes/${id}`, { name: field.value.trim() }));
    field.value = className(id);
    for (const option of byId("classes-table").querySelectorAll(`option[value="${id}"]`)) option.text = className(id);
  };
  const others = project.classes.filter((other) => other.id !== id);
  const merge = element(
    "select", { ariaLabel: `Merge ${name} into`, disabled: others.length === 0 },
    new Option("Merge into…", ""), ...others.map((other) => new Option(other.name, other.id)),
  );
  merge.onchange = () => (merge.value ? confirmMerge(id, Number(merge.value)) : renderDialog());
  const drop = button("", () => removeClass(() => remove(`classes/${id}`)), "Delete");
  drop.disabled = count > 0 || others.length === 0;
  drop.title = count > 0 ? "Only a class with no labels can be deleted." : "";
  return element("li", {}, swatch(classColour(id)), field, element("span", { className: "soft", id: `class-total-${id}` }, plural(count, "label")), merge, drop);
}

/** Only the counts follow the project, so that a name that is being typed stays. */
function renderDialogCounts() {
  for (const { id, total } of project.classes) byId(`class-total-${id}`)?.replaceChildren(plural(total, "label"));
}

function renderDialog() {
  byId("merge").hidden = true;
  byId("classes-table").replaceChildren(...project.classes.map(dialogRow));
}

function showDialog() {
  byId("classes-error").hidden = true;
  renderDialog();
  byId("classes-dialog").showModal();
}

const classOfDigit = (digit) => project.classes[DIGITS.indexOf(digit)];

addCommands("Classes", () => isShowing("label") && !needsSetup(), [
  { keys: DIGITS, shown: "1 … 0", label: "Choose or change the class", run: (key) => classOfDigit(key) && applyClass(classOfDigit(key).id) },
  { keys: ["C"], label: "Find or add a class", run: () => search.focus() },
  { id: "classes", keys: ["Shift+C"], label: "Rename, merge or delete", run: showDialog },
]);

editor.changed.listen(render);
projectChanged.listen(render);
projectChanged.listen(renderDialogCounts);
