// Shows the server's OpenAPI description, with a command for each way to call it.

import { byId, element } from "./elements.js";

/** Text in which `backticks` mark code. */
function prose(text = "") {
  return text.split("`").map((part, index) => (index % 2 ? element("code", "", part) : part));
}

function table(title, rows) {
  if (!rows.length) return [];
  const lines = rows.map(([name, type, description]) =>
    element(
      "tr",
      "",
      element("td", "", element("code", "", name)),
      element("td", "soft", type),
      element("td", "", ...prose(description)),
    ),
  );
  return [element("h3", "", title), element("table", "", ...lines)];
}

function typeName(schema) {
  const types = schema.anyOf?.map((option) => option.type) ?? [schema.type].flat();
  return types.join(" or ");
}

/** A row for each key of an object, and of the objects in its arrays. */
function fieldRows(schema, prefix = "") {
  return Object.entries(schema?.properties ?? {}).flatMap(([key, field]) => [
    [prefix + key, typeName(field), field.description],
    ...fieldRows(field.items, `${prefix}${key}[].`),
  ]);
}

function commands(path, operation) {
  const url = new URL(`.${path}`, location.href);
  if (!operation.requestBody) return `curl ${url}`;
  return `curl --data-binary @photo.jpg ${url}\ncurl -F file=@photo.jpg ${url}`;
}

function section(path, method, operation) {
  const { parameters = [], requestBody, responses } = operation;
  const inputs = parameters.map((one) => [one.name, `in the ${one.in}`, one.description]);
  if (requestBody) inputs.unshift(["body", "file", requestBody.description]);
  const statuses = Object.entries(responses).map(([status, one]) => [status, "", one.description]);
  return element(
    "section",
    "panel operation",
    element("h2", "", element("span", "method", method.toUpperCase()), path),
    element("p", "", ...prose(operation.description)),
    element("pre", "", commands(path, operation)),
    ...table("Request", inputs),
    ...table("Response", fieldRows(responses[200].content["application/json"].schema)),
    ...table("Status", statuses),
  );
}

const api = await (await fetch("openapi.json")).json();
byId("description").append(...prose(api.info.description));
for (const [path, methods] of Object.entries(api.paths)) {
  for (const [method, operation] of Object.entries(methods)) {
    byId("operations").append(section(path, method, operation));
  }
}
