// The screen of counts: a chart for each line, zone, rule and verdict, by hour or by day.

import { attempt, get, poll, send } from "./client.js";
import { byId, element } from "./elements.js";
import { clockOf, dayOf, duration, linkTo, number, table } from "./parts.js";

const NOTHING_COUNTED = "Nothing is counted here. Choose the camera under Live, and add a line.";
const REFRESH_MS = 10000;
const DAYS = 30; // that "By day" shows
const MAX_DOWNTIMES = 200;
const WHOLE_SHARE = 0.98; // of a period, for which a camera must work for it to count as complete
const SLACK_SECONDS = 10; // the record of the present lags a little

function addDays(day, count) {
  const date = new Date(day); // midnight in UTC, where every day has 24 hours
  date.setUTCDate(date.getUTCDate() + count);
  return dayOf(date.toISOString());
}

export function showCounts({ site, camera = site.cameras[0].name, route, signal }) {
  const period = route.get("period") === "day" ? "day" : "hour";
  const span = period === "day" ? DAYS : 1;
  byId("day").value = route.get("day") ?? ""; // which drops anything but a date
  const chosenDay = byId("day").value; // without one, the screen follows today past midnight
  const lastDay = () => chosenDay || dayOf(site.now);
  const query = () => ({ camera, period, first: addDays(lastDay(), 1 - span), last: lastDay() });
  const go = (changes) => {
    location.hash = linkTo({ screen: "counts", camera, period, day: chosenDay, ...changes });
  };
  const listen = (id, type, handle) => byId(id).addEventListener(type, handle, { signal });

  byId("counts-camera").replaceChildren(...site.cameras.map(({ name }) => new Option(name, name)));
  byId("counts-camera").value = camera;
  byId("period").value = period;
  byId("charts").replaceChildren();
  listen("counts-camera", "change", ({ target }) => go({ camera: target.value }));
  listen("period", "change", ({ target }) => go({ period: target.value }));
  listen("day", "change", ({ target }) => target.value >= "2000" && go({ day: target.value }));
  listen("earlier", "click", () => go({ day: addDays(lastDay(), -span) }));
  listen("later", "click", () => go({ day: addDays(lastDay(), span) }));
  const download = () => downloadCsv(query());
  listen("download", "click", () => attempt(download, signal));

  async function refresh() {
    const { first, last } = query();
    if (byId("day") !== document.activeElement) byId("day").value = last;
    byId("later").disabled = last >= dayOf(site.now);
    const counts = await get("counts", query());
    if (signal.aborted) return;
    const days = first === last ? first : `${first} to ${last}`;
    byId("counts-range").textContent = `${days}, in the time zone ${site.timezone}.`;
    render(counts, period);
  }
  poll(refresh, REFRESH_MS, signal);
}

async function downloadCsv(query) {
  const file = await (await send("counts.csv", query)).blob();
  const link = element("a", "");
  link.download = `${query.camera}-${query.last}-by-${query.period}.csv`;
  link.href = URL.createObjectURL(file);
  link.click();
  URL.revokeObjectURL(link.href);
}

function render({ series, periods, downtime }, period) {
  const columns = periods.map((one) => ({
    ...one,
    label: period === "day" ? dayOf(one.start) : clockOf(one.start).slice(0, 5),
    tick: period === "day" ? one.start.slice(5, 10) : one.start.slice(11, 13),
    state: stateOf(one),
  }));
  const indexed = series.map((one, index) => ({ ...one, index }));
  const groups = [...Map.groupBy(indexed, ({ kind, name }) => `${kind} ${name}`).values()];
  const nothing = element("p", "panel soft", NOTHING_COUNTED);
  const charts = groups.map((group) => chart(group, columns, period));
  byId("charts").replaceChildren(...(charts.length ? charts : [nothing]));

  const rows = columns
    .filter(({ state }) => state !== "future")
    .map((one) => [
      one.label,
      one.counts ? duration(one.watched) : "no data",
      ...indexed.map(({ index }) => (one.counts ? number(one.counts[index]) : "–")),
    ]);
  const names = series.map(({ name, direction }) => `${name} ${direction}`);
  byId("count-table").replaceChildren(table(["From", "Watched", ...names], rows));
  byId("count-details").hidden = !series.length;

  const moment = (iso) => `${dayOf(iso)} ${clockOf(iso)}`;
  const gaps = downtime
    .slice(-MAX_DOWNTIMES)
    .reverse()
    .map(({ start, end, cause }) => [
      moment(start),
      moment(end),
      cause === "stopped" ? "watch was not running" : `camera ${cause}`,
    ]);
  byId("downtime").hidden = !gaps.length;
  byId("downtime-title").textContent = `Times without data (${downtime.length})`;
  byId("downtime-table").replaceChildren(table(["From", "To", "Cause"], gaps));
}

function stateOf({ counts, watched, elapsed }) {
  if (!counts) return elapsed ? "no-data" : "future";
  return watched + SLACK_SECONDS < WHOLE_SHARE * elapsed ? "partial" : "whole";
}

/** The next of 2, 4, 6, 8, 10, 20 and so on, whose half is a whole number too. */
function axisTop(most) {
  const step = 2 * 10 ** Math.floor(Math.log10(Math.max(most - 1, 1)));
  return Math.max(Math.ceil(most / step), 1) * step;
}

function chart(group, columns, period) {
  const counted = columns.filter(({ counts }) => counts);
  const values = counted.flatMap(({ counts }) => group.map(({ index }) => counts[index]));
  const top = axisTop(Math.max(0, ...values));
  const key = (className, text) => element("span", "key", element("i", className), text);
  const legend = group.map(({ direction, index }, place) => {
    const total = counted.reduce((sum, { counts }) => sum + counts[index], 0);
    return key(
      `series-${place}`,
      `${direction || "events"}: ${counted.length ? number(total) : "–"}`,
    );
  });
  const states = new Set(columns.map(({ state }) => state));
  if (states.has("partial")) legend.push(key("partial", "some data missing"));
  if (states.has("no-data")) legend.push(key("no-data", "no data"));
  const title = element("h2", "", group[0].name, " ", element("small", "soft", group[0].kind));
  const axis = element(
    "div",
    "axis",
    ...[top, top / 2, 0].map((one) => element("span", "", number(one))),
  );
  const plot = element("div", `plot by-${period}`, ...columns.map((one) => bars(group, one, top)));
  const header = element("div", "toolbar", title, element("span", "legend push", ...legend));
  return element("div", "panel chart", header, element("div", "figure", axis, plot));
}

function bars(group, { label, tick, state, counts, watched, elapsed }, top) {
  const column = element("div", `column ${state}`, element("span", "tick", tick));
  if (state === "no-data") column.title = `${label}: no data`;
  if (!counts) return column;
  for (const [place, { index }] of group.entries()) {
    const bar = element("i", `series-${place}`);
    bar.style.height = `${(100 * counts[index]) / top}%`;
    column.append(bar);
  }
  const values = group.map(({ direction, index }) => `${counts[index]} ${direction}`.trim());
  const gap =
    state === "partial" ? `; watched for ${duration(watched)} of ${duration(elapsed)}` : "";
  column.title = `${label}: ${values.join(", ")}${gap}`;
  return column;
}
