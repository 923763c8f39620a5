// The model in the loop: the Model screen, and the summary of it beside the editor.

import { scoreChart } from "./chart.js";
import { get, post, withToken } from "./client.js";
import { addCommands, updateButtons } from "./commands.js";
import { byId, number, percent, plural, setProgress, Signal } from "./elements.js";
import { saver } from "./saver.js";
import { isShowing } from "./screens.js";

const STATE_NAMES = {
  waiting: "Waiting for labels", training: "Training", proposing: "Proposing", scoring: "Scoring",
  idle: "Up to date", outdated: "Out of date", paused: "Paused", failed: "Training failed",
};

/** Emitted when the proposals, or the order of the images, have changed. */
export const loopRevised = new Signal();

let loop = null;

const isTraining = () => loop?.job === "round" || loop?.job === "final";
const all = (name) => document.querySelectorAll(`[data-loop="${name}"]`);

function setText(name, text) {
  for (const node of all(name)) Object.assign(node, { textContent: text ?? "", hidden: !text });
}

function renderCurve() {
  const rounds = loop.curve.filter((round) => round.score !== null);
  const last = rounds.at(-1);
  setText("score", last?.score.toFixed(2) ?? "–");
  setText("metric", `Held-out ${loop.metric}`);
  setText("held-out", last ? `on ${plural(last.held_out, "image")} that it did not learn from` : "once there are images to hold out");
  byId("chart-empty").hidden = rounds.length > 0;
  byId("side-score").hidden = rounds.length === 0;
  byId("chart").replaceChildren(last ? scoreChart(rounds, { width: 640, height: 290, hasAxes: true }) : "");
  byId("side-chart").replaceChildren(last ? scoreChart(rounds, { width: 120, height: 40, hasAxes: false }) : "");
}

function renderFinal({ final, metric, job }) {
  byId("final").hidden = !final;
  byId("final-progress").hidden = job !== "final";
  byId("train-final").classList.toggle("primary", !final || final.is_stale);
  if (!final) return;
  const size = final.bytes < 1e6 ? `${Math.ceil(final.bytes / 1e3)} kB` : `${(final.bytes / 1e6).toFixed(1)} MB`;
  const facts = [final.method, plural(final.images, "image"), size];
  if (final.score !== null) facts.unshift(`${metric} ${final.score.toFixed(2)}`);
  byId("final-name").textContent = final.file_name;
  byId("final-facts").textContent = facts.join(" · ");
  byId("final-stale").hidden = !final.is_stale;
  Object.assign(byId("final-download"), { href: withToken("loop/final/model"), download: final.file_name });
  byId("final-report").href = withToken("loop/final/report");
}

function setLoop(answer) {
  const old = loop;
  loop = answer;
  const { state, progress } = loop;
  setText("state", STATE_NAMES[state]);
  for (const node of all("state")) node.dataset.state = state;
  setText("message", loop.message);
  setText("error", loop.error);
  setText("labelled", number(loop.labelled));
  setText("next-round", loop.next_round_at > loop.labelled ? `the next round starts at ${number(loop.next_round_at)}` : null);
  setText("method", loop.method ?? "–");
  setText("rounds", `${plural(loop.rounds, "round")} so far`);
  setText("by-name-offer", loop.by_name.offer);
  setText("by-name-note", loop.by_name.note);
  byId("by-name-offer").hidden = !loop.by_name.offer;
  setText("stage", progress && [progress.stage, progress.fraction === null ? "" : percent(progress.fraction)].join(" "));
  for (const bar of all("progress")) {
    bar.hidden = !isTraining();
    setProgress(bar, progress?.fraction);
  }
  if (JSON.stringify([old?.curve, old?.metric]) !== JSON.stringify([loop.curve, loop.metric])) renderCurve();
  renderFinal(loop);
  updateButtons();
  if (old && old.revision !== loop.revision) loopRevised.emit();
}

byId("final-minutes").onchange = (event) => event.target.blur(); // gives the keys back

export const refreshLoop = async () => setLoop(await get("loop"));

async function ask(action, body) {
  await saver.flush();
  setLoop(await post(`loop/${action}`, body));
}

addCommands("Model", () => loop !== null && (isShowing("label") || isShowing("model")), [
  { id: "train", keys: ["T"], label: "Train now", when: () => !isTraining() && loop.labelled > 0, run: () => ask("train") },
  { id: "propose-by-name", keys: ["Shift+P"], label: "Propose by the class names", when: () => loop.by_name.offer !== null, run: () => ask("by-name") },
  { id: "cancel-training", keys: ["Shift+T"], label: "Cancel training", when: isTraining, run: () => ask("cancel") },
]);

addCommands("Model", () => loop !== null && isShowing("model"), [
  {
    id: "train-final", keys: ["Shift+F"], label: "Train the final model", when: () => loop.job !== "final" && loop.labelled > 0,
    run: () => ask("final", { minutes: Number(byId("final-minutes").value) }),
  },
  { keys: ["Shift+D"], label: "Download it", when: () => loop.final !== null, run: () => byId("final-download").click() },
]);
