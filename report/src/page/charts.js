// Throughput and ranks over time.

import { Plot, roundUp } from "./plot.js";
import { fill, grouped, legendItem, make, size } from "./text.js";

const CHART = { top: 8, height: 120 };
const MIDDLE_RANK = 16;
const TOP_RANK = 32;
const NODE_COLOURS = ["blue", "orange", "teal", "purple", "amber", "pink", "red", "faint"];

export function drawThroughput({ throughput, seconds, status }) {
  const plot = new Plot("throughput", { ...CHART, seconds, left: 88 });
  const step = throughput.step_seconds;
  // The items of `each` have no size.
  const hasBytes = throughput.bytes.some((bytes) => bytes > 0);
  // Workers report every second or so, and the last step is only partly over.
  const known = Math.floor((status === "running" ? seconds - 1 : seconds) / step);
  const series = hasBytes ? throughput.bytes : throughput.units;
  const rates = Array.from({ length: Math.min(Math.max(known, 0), 1000) }, (_, place) => (series[place] ?? 0) / step);
  const highest = Math.max(0.4, ...rates);
  const between = roundUp(highest / 4);
  const top = Math.ceil(highest / between) * between;
  for (let rate = 0; rate < top + between / 2; rate += between) {
    plot.level(rate / top, hasBytes ? `${size(rate)}/s` : `${grouped(rate)} units/s`);
  }
  const end = rates.length * step;
  plot.steps(
    rates.map((rate, place) => [place * step, rate / top]),
    end,
  );
  plot.stroke("blue", 1.5);
  plot.pen.lineTo(plot.x(end), plot.y(0));
  plot.pen.lineTo(plot.x(0), plot.y(0));
  plot.pen.globalAlpha = 0.18;
  plot.pen.fillStyle = plot.colour("blue");
  plot.pen.fill();
}

export function drawRanks({ seconds }, nodes) {
  const plot = new Plot("ranks", { ...CHART, seconds, left: 28 });
  for (const rank of [0, MIDDLE_RANK, TOP_RANK]) plot.level(rank / TOP_RANK, rank);
  const areFew = nodes.length <= NODE_COLOURS.length;
  plot.pen.globalAlpha = areFew ? 1 : Math.max(0.05, 4 / nodes.length);
  nodes.forEach((node, place) => {
    // Equal ranks lie side by side, so that none is hidden.
    const shift = areFew ? (place - (nodes.length - 1) / 2) / 4 : 0;
    plot.steps(
      [[0, MIDDLE_RANK], ...node.rank_history].map(([at, rank]) => [at, (rank + shift) / TOP_RANK]),
      seconds,
    );
    plot.stroke(areFew ? NODE_COLOURS[place] : "blue", areFew ? 2 : 1);
  });
  const named = areFew ? nodes.map((node, place) => legendItem(NODE_COLOURS[place], node.name)) : [];
  fill("rank-legend", ...named, make("li", "", "16 is the mean speed, and 4 more is twice as fast"));
}
