// One row for each node, and one block for each attempt.

import { offerDetails } from "./details.js";
import { oddColour, oddFirst } from "./nodes.js";
import { Plot, textWidth } from "./plot.js";
import { counted, fill, grouped, legendItem, time } from "./text.js";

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
  "wrong results": "orange",
};
const TALLEST_ROW = 24;
const LABELLED_ROW = 13;
const ODD_ROW = 18;
const MOST_ODD_ROWS = 10;
const USUAL_HEIGHT = 520;

export const wentWrong = ({ outcome }) => outcome === "failed" || outcome === "lost";

function kindOf(attempt) {
  if (attempt.wrong_units) return "wrong results";
  return wentWrong(attempt) || attempt.origin === "first" ? attempt.outcome : attempt.origin;
}

export function describeAttempt({ stage, task, node, start, end, units, origin, outcome, wrong_units }) {
  const span = end === null ? `since ${time(start)}` : `at ${time(start)}, for ${time(end - start)}`;
  const words = [origin !== "first" && origin, outcome, wrong_units && counted(wrong_units, "wrong result")];
  const how = words.filter(Boolean).join(", ");
  return [`${stage} task ${task} on ${node}`, `${how}; ${counted(units, "unit")} ${span}`];
}

/** Where the rows are too thin to be named, the odd nodes come first, in rows that are tall enough. */
function rowsOf(nodes) {
  const usual = Math.max(1, Math.min(TALLEST_ROW, Math.floor(USUAL_HEIGHT / nodes.length)));
  const areThin = usual < LABELLED_ROW;
  const odd = areThin ? Math.min(MOST_ODD_ROWS, nodes.filter(oddColour).length) : 0;
  const labelEvery = areThin ? Math.ceil((2 * LABELLED_ROW) / usual) : 1;
  return (areThin ? oddFirst(nodes) : nodes).map((node, place) => ({
    node,
    y: Math.min(place, odd) * ODD_ROW + Math.max(0, place - odd) * usual,
    height: place < odd ? ODD_ROW : usual,
    isNamed: place < odd || (place - odd) % labelEvery === Math.floor(labelEvery / 2),
    attempts: [],
  }));
}

export function drawTimeline({ attempts }, axis, nodes, label) {
  const rows = rowsOf(nodes);
  const named = rows.filter((row) => row.isNamed);
  const left = 12 + Math.ceil(Math.max(16, ...named.map(({ node }) => textWidth(label(node.name)))));
  const height = rows.length > 0 ? rows.at(-1).y + rows.at(-1).height : TALLEST_ROW;
  const plot = new Plot("timeline", axis, { left, top: 6, height });
  for (const { node, y, height } of named) {
    plot.label(label(node.name), left - 8, plot.top + y + height / 2, "right", oddColour(node) ?? "text");
  }
  const rowOf = new Map(rows.map((row) => [row.node.name, row]));
  const layers = Object.fromEntries(Object.keys(KINDS).map((kind) => [kind, []]));
  for (const attempt of attempts) {
    if (!rowOf.has(attempt.node)) continue;
    layers[kindOf(attempt)].push(attempt);
    rowOf.get(attempt.node).attempts.push(attempt);
  }
  const box = (attempt, least) => {
    const row = rowOf.get(attempt.node);
    const margin = Math.floor(row.height / 6);
    const x = Math.min(Math.round(plot.x(attempt.start)), left + plot.width - least);
    const width = Math.max(Math.round(plot.x(attempt.end ?? axis.seconds)) - x, least);
    return { x, y: plot.top + row.y + margin, width, height: row.height - 2 * margin };
  };
  for (const [kind, layer] of Object.entries(layers)) {
    const [colour, gap] = [plot.colour(KINDS[kind]), plot.colour("card")];
    plot.pen.fillStyle = colour;
    for (const attempt of layer) {
      const { x, y, width, height } = box(attempt, kind === "done" ? 1 : 4);
      plot.pen.fillRect(x, y, width, height);
      if (height >= 6 && width > 3) {
        plot.pen.fillStyle = gap;
        plot.pen.fillRect(x - 1, y, 1, height);
        plot.pen.fillStyle = colour;
      }
    }
  }
  plot.drawMarks();
  const present = Object.entries(layers).filter(([, layer]) => layer.length > 0);
  fill(
    "timeline-legend",
    ...present.map(([kind, layer]) => legendItem(KINDS[kind], `${kind} ${grouped(layer.length)}`)),
  );
  const depth = (attempt) => Object.keys(KINDS).indexOf(kindOf(attempt));
  offerDetails({
    rows: rows.map((row) => row.attempts).filter((row) => row.length > 0),
    boxOf: (attempt) => box(attempt, 4),
    describe: (attempt) => [...describeAttempt(attempt), attempt.cause?.split("\n")[0]].filter(Boolean).join("\n"),
    under: (x, y) => {
      const row = rows.find((row) => row.y <= y - plot.top && y - plot.top < row.y + row.height);
      const covers = (it) => it.x <= x && x <= it.x + it.width;
      const covering = (row?.attempts ?? []).filter((attempt) => covers(box(attempt, 4)));
      return covering.sort((a, b) => depth(a) - depth(b)).at(-1);
    },
  });
}
