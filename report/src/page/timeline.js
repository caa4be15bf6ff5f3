// One row for each node, and one block for each attempt.

import { Plot } from "./plot.js";
import { byId, counted, fill, grouped, legendItem, printable, time } from "./text.js";

/** Each kind of attempt and its colour. Later ones are drawn over earlier ones, so that trouble is never hidden. */
const KINDS = {
  running: "sky",
  done: "blue",
  cancelled: "grey",
  split: "teal",
  retry: "amber",
  duplicate: "purple",
  lost: "pink",
  failed: "red",
};
const TALLEST_ROW = 24;
const LABELLED_ROW = 13;
const USUAL_HEIGHT = 520;

export const wentWrong = ({ outcome }) => outcome === "failed" || outcome === "lost";
const kindOf = (attempt) => (wentWrong(attempt) || attempt.origin === "first" ? attempt.outcome : attempt.origin);

function shortened(name) {
  const characters = [...printable(name)];
  return characters.length > 16
    ? `${characters.slice(0, 7).join("")}…${characters.slice(-8).join("")}`
    : characters.join("");
}

export function describeAttempt({ stage, task, node, start, end, units, origin, outcome }) {
  const span = end === null ? `since ${time(start)}` : `at ${time(start)}, for ${time(end - start)}`;
  const how = origin === "first" ? outcome : `${origin}, ${outcome}`;
  return [`${stage} task ${task} on ${node}`, `${how}; ${counted(units, "unit")} ${span}`];
}

export function drawTimeline({ attempts, seconds }, nodes) {
  const row = Math.max(1, Math.min(TALLEST_ROW, Math.floor(USUAL_HEIGHT / nodes.length)));
  const labelEvery = row >= LABELLED_ROW ? 1 : Math.ceil((2 * LABELLED_ROW) / row);
  const labels = nodes.map((node) => shortened(node.name));
  const left = 16 + 7 * labels.reduce((longest, label) => Math.max(longest, label.length), 2);
  const plot = new Plot("timeline", { seconds, left, top: 6, height: Math.max(row * nodes.length, row) });
  for (let place = 0; place < nodes.length; place += labelEvery) {
    const colour = nodes[place].blacklisted ? "red" : "text";
    plot.label(labels[place], left - 8, plot.top + (place + 0.5) * row, "right", colour);
  }
  const places = new Map(nodes.map((node, place) => [node.name, place]));
  const layers = Object.fromEntries(Object.keys(KINDS).map((kind) => [kind, []]));
  for (const attempt of attempts) {
    if (places.has(attempt.node)) layers[kindOf(attempt)].push(attempt);
  }
  const margin = Math.floor(row / 6);
  const edges = ({ start, end }, least) => {
    const from = Math.min(Math.round(plot.x(start)), left + plot.width - least);
    return [from, Math.max(Math.round(plot.x(end ?? seconds)), from + least)];
  };
  for (const [kind, layer] of Object.entries(layers)) {
    const [colour, gap] = [plot.colour(KINDS[kind]), plot.colour("card")];
    plot.pen.fillStyle = colour;
    for (const attempt of layer) {
      const [from, until] = edges(attempt, kind === "done" ? 1 : 4);
      const y = plot.top + places.get(attempt.node) * row + margin;
      plot.pen.fillRect(from, y, until - from, row - 2 * margin);
      if (margin > 0 && until - from > 3) {
        plot.pen.fillStyle = gap;
        plot.pen.fillRect(from - 1, y, 1, row - 2 * margin);
        plot.pen.fillStyle = colour;
      }
    }
  }
  const present = Object.entries(layers).filter(([, layer]) => layer.length > 0);
  fill(
    "timeline-legend",
    ...present.map(([kind, layer]) => legendItem(KINDS[kind], `${kind} ${grouped(layer.length)}`)),
  );
  pointAt((x, y) => {
    const name = nodes[Math.floor((y - plot.top) / row)]?.name;
    const covers = ([from, until]) => from <= x && x <= until;
    const under = present.map(([, layer]) => layer.findLast((it) => it.node === name && covers(edges(it, 4))));
    return under.findLast(Boolean);
  });
}

/** Describes the attempt that `find` gives for a point of the canvas. */
function pointAt(find) {
  const [canvas, tip] = [byId("timeline"), byId("tip")];
  canvas.onpointerleave = () => tip.toggleAttribute("hidden", true);
  canvas.onpointermove = canvas.onpointerdown = (event) => {
    const attempt = find(event.offsetX, event.offsetY);
    tip.hidden = !attempt;
    if (!attempt) return;
    fill("tip", [...describeAttempt(attempt), attempt.cause?.split("\n")[0]].filter(Boolean).join("\n"));
    tip.style.left = "0";
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24))}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight)}px`;
  };
}
