// The dialog that downloads the labels and images as a zip file, and says what that lacks.

import { get, postAndWait, RequestError, withToken } from "./client.js";
import { addCommands } from "./commands.js";
import { byId, element, plural, span } from "./elements.js";
import { labelledCount, project } from "./project.js";
import { saver } from "./saver.js";

const FORMATS = {
  coco: ["COCO", "JSON. It keeps the most."],
  yolo: ["YOLO", "Text files, for Ultralytics."],
  voc: ["Pascal VOC", "An XML file an image."],
  cvat: ["CVAT", "One XML file."],
  csv: ["CSV", "One table."],
  mot: ["MOT", "Tracks, by sequence."],
  labelme: ["LabelMe", "A JSON file an image."],
  "label-studio": ["Label Studio", "Tasks, and their interface."],
  dota: ["DOTA", "Text files of rotated boxes."],
  masks: ["Masks", "PNG files, by class and by object."],
  folders: ["Class folders", "A folder for each class."],
};

const dialog = byId("export-dialog");
const form = byId("export-form");

function choice(value, index) {
  const [name, about] = FORMATS[value];
  const input = element("input", { type: "radio", name: "format", value, checked: index === 0 });
  return element("label", {}, input, element("b", {}, name), span("soft", about));
}

function render({ isBusy = false, error = null, done = null }) {
  byId("export-start").disabled = isBusy || labelledCount() === 0;
  byId("export-busy").hidden = !isBusy;
  Object.assign(byId("export-error"), { textContent: error, hidden: !error });
  byId("export-done").hidden = !done;
  if (!done) return;
  const { file_name: name, images, left_out: leftOut } = done;
  Object.assign(byId("export-file"), { textContent: name, download: name, href: withToken(`export/files/${encodeURIComponent(name)}`) });
  byId("export-count").textContent = `has ${plural(images, "image")}.${leftOut.length ? "" : " Nothing is left out."}`;
  byId("export-left-out").replaceChildren(...leftOut.map((text) => element("li", {}, text)));
  byId("export-left-out").hidden = leftOut.length === 0;
}

async function open() {
  const { formats } = await get("export");
  byId("export-formats").replaceChildren(...formats.map(choice));
  byId("export-about").textContent = labelledCount()
    ? `A zip file of the finished images and their labels: ${labelledCount()} of ${plural(project.counts.all, "image")}.`
    : "No image is finished, so there is nothing to export yet.";
  render({});
  dialog.showModal();
}

form.onsubmit = async (event) => {
  event.preventDefault();
  render({ isBusy: true });
  try {
    await saver.flush();
    render({ done: await postAndWait(`export/${new FormData(form).get("format")}`) });
    byId("export-file").click();
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    render({ error: error.message });
  }
  if (!dialog.open) dialog.showModal(); // the outcome is never missed
};

addCommands("Screens", () => project.classes.length > 0, [{ id: "export", keys: ["Shift+E"], label: "Export the labels", run: open }]);
