// Throughput and ranks over time.

import { oddColour, oddFirst } from "./nodes.js";
import { Plot, roundUp } from "./plot.js";
import { fill, grouped, legendItem, make, size } from "./text.js";

const CHART = { top: 8, height: 120 };
const BRIEF = 0.1;
const MIDDLE_RANK = 16;
const TOP_RANK = 32;
const NODE_COLOURS = ["blue", "orange", "teal", "purple", "amber", "pink", "red", "faint"];

export function drawThroughput({ throughput, stages, status }, axis) {
  const plot = new Plot("throughput", axis, { ...CHART, left: 88 });
  const step = throughput.step_seconds;
  // The items of `each` have no size, although the stage that joins their output has.
  const main = stages.find(({ name }) => name === "map") ?? stages[0];
  const hasBytes = main?.bytes > 0;
  // Workers report every second or so, and the last step is only partly over.
  const known = Math.floor((status === "running" ? axis.seconds - 1 : axis.seconds) / step);
  const series = hasBytes ? throughput.bytes : throughput.units;
  const touches = (place, stretches) => stretches.some((it) => it.start < (place + 1) * step && place * step < it.end);
  // The units of other stages are no items, and would not compare.
  const others = hasBytes ? [] : axis.stages.filter(({ name }) => name !== main.name);
  const rates = Array.from({ length: Math.min(Math.max(known, 0), 1000) }, (_, place) =>
    touches(place, others) ? 0 : (series[place] ?? 0) / step,
  );
  // A brief stage that only copies is far quicker than the rest. It is cut off at the top, so as not to flatten them.
  const brief = axis.stages.filter((it) => it.name !== main.name && it.end - it.start < BRIEF * axis.seconds);
  const highest = Math.max(0.4, ...rates.filter((_, place) => !touches(place, brief)));
  const between = roundUp(highest / 4);
  const top = Math.ceil(highest / between) * between;
  for (let rate = 0; rate < top + between / 2; rate += between) {
    plot.level(rate / top, hasBytes ? `${size(rate)}/s` : `${grouped(rate)} units/s`);
  }
  const end = rates.length * step;
  plot.steps(
    rates.map((rate, place) => [place * step, Math.min(1, rate / top)]),
    end,
  );
  plot.stroke("blue", 1.5);
  plot.pen.lineTo(plot.x(end), plot.y(0));
  plot.pen.lineTo(plot.x(0), plot.y(0));
  plot.pen.globalAlpha = 0.18;
  plot.pen.fillStyle = plot.colour("blue");
  plot.pen.fill();
  plot.drawMarks();
}

export function drawRanks(axis, nodes, label) {
  const plot = new Plot("ranks", axis, { ...CHART, left: 28 });
  for (const rank of [0, MIDDLE_RANK, TOP_RANK]) plot.level(rank / TOP_RANK, rank);
  const draw = (node, shift, colour, width) => {
    const ranks = [[0, MIDDLE_RANK], ...node.rank_history];
    plot.steps(
      ranks.map(([at, rank]) => [at, (rank + shift) / TOP_RANK]),
      axis.seconds,
    );
    plot.stroke(colour, width);
  };
  // Of many nodes, only the odd ones get a colour and a name.
  const areFew = nodes.length <= NODE_COLOURS.length;
  const colours = areFew ? NODE_COLOURS : NODE_COLOURS.slice(1);
  const named = areFew ? nodes : oddFirst(nodes.filter(oddColour)).slice(0, colours.length);
  plot.pen.globalAlpha = Math.max(0.05, 4 / nodes.length);
  for (const node of nodes.filter((node) => !named.includes(node))) draw(node, 0, NODE_COLOURS[0], 1);
  plot.pen.globalAlpha = 1;
  // Equal ranks lie side by side, so that none is hidden.
  for (const [place, node] of named.entries()) draw(node, (place - (named.length - 1) / 2) / 4, colours[place], 2);
  plot.drawMarks();
  const legend = named.map((node, place) => legendItem(colours[place], label(node.name)));
  fill("rank-legend", ...legend, make("li", "", "16 is the mean speed, and 4 more is twice as fast"));
}
