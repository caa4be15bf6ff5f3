// A canvas with the job's time along the bottom.

import { byId, time } from "./text.js";

const AXIS_HEIGHT = 22;
const MARK_HEIGHT = 16;
const FONT = "12px system-ui, sans-serif";
const ROUND_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];

const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: FONT });
export const textWidth = (text) => ruler.measureText(text).width;

/** The least of 1, 2 or 5 times a power of ten that is not below `least`. */
export function roundUp(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function tickEvery(least) {
  if (least < 1) return roundUp(least);
  return ROUND_SECONDS.find((seconds) => seconds >= least) ?? 86400 * roundUp(least / 86400);
}

/** The job's seconds, the stretches of time in which its stages ran, and the starts of its runs. */
export function timeAxis({ attempts, runs, seconds }) {
  const stages = [];
  for (const { stage, start } of attempts) {
    if (stages.at(-1)?.name !== stage) stages.push({ name: stage, start });
  }
  return {
    seconds,
    runs: runs.map(({ start }, place) => ({ name: `run ${place + 1}`, start })),
    stages: stages.map((it, place) => ({ ...it, end: stages[place + 1]?.start ?? seconds })),
  };
}

export class Plot {
  /** `left` is the room for labels, and `height` that of what lies between `top` and the axis. */
  constructor(id, { seconds, stages, runs }, { left, top, height }) {
    const canvas = byId(id);
    const markRows = [
      { marks: stages, isDashed: true },
      { marks: runs, isDashed: false },
    ];
    this.markRows = markRows.filter(({ marks }) => marks.length > 1);
    this.top = top + MARK_HEIGHT * this.markRows.length;
    canvas.style.height = `${this.top + height + AXIS_HEIGHT}px`;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = FONT;
    this.pen.textBaseline = "middle";
    this.style = getComputedStyle(canvas);
    this.seconds = Math.max(seconds, 0.01);
    this.left = left;
    this.width = canvas.clientWidth - left - 2;
    this.height = height;
    this.drawAxis();
  }

  colour(name) {
    return this.style.getPropertyValue(`--${name}`);
  }

  x(seconds) {
    return this.left + (this.width * Math.min(seconds, this.seconds)) / this.seconds;
  }

  /** At this share of the height. */
  y(share) {
    return this.top + this.height * (1 - share);
  }

  label(text, x, y, align, colour = "faint") {
    this.pen.fillStyle = this.colour(colour);
    this.pen.textAlign = align;
    this.pen.fillText(text, x, y);
  }

  drawAxis() {
    const every = tickEvery((this.seconds * 80) / Math.max(this.width, 80));
    for (let tick = 0; tick * every <= this.seconds; tick++) {
      const x = Math.round(this.x(tick * every));
      this.pen.fillStyle = this.colour("line");
      this.pen.fillRect(x, this.top, 1, this.height + 4);
      if (x < this.left + this.width - 20) this.label(time(tick * every), x, this.y(0) + 14, "center");
    }
  }

  /** Marks where each run and each stage begins. Call it last, so that nothing hides the marks. */
  drawMarks() {
    this.pen.globalAlpha = 1;
    this.markRows.forEach(({ marks, isDashed }, row) => {
      const labelY = this.top - MARK_HEIGHT * (row + 0.5) - 4;
      let [lastLine, taken] = [this.left, 0];
      for (const { name, start } of marks) {
        const [x, width] = [Math.round(this.x(start)), textWidth(name)];
        if (x - lastLine >= 3) {
          this.pen.setLineDash(isDashed ? [3, 3] : []);
          this.pen.beginPath();
          this.pen.moveTo(x + 0.5, labelY + MARK_HEIGHT / 2);
          this.pen.lineTo(x + 0.5, this.y(0));
          this.stroke("text", 1);
          lastLine = x;
        }
        const from = Math.min(x + 4, this.left + this.width - width - 4);
        if (from >= taken) {
          this.label(name, from, labelY, "left", "text");
          taken = from + width + 8;
        }
      }
    });
  }

  level(share, text) {
    this.pen.fillStyle = this.colour("line");
    this.pen.fillRect(this.left, Math.round(this.y(share)), this.width, 1);
    this.label(text, this.left - 8, this.y(share), "right");
  }

  /** Begins a path that holds each `[seconds, share]` until the next, and the last until `end`. */
  steps(points, end) {
    this.pen.beginPath();
    points.forEach(([seconds, share], place) => {
      this.pen.lineTo(this.x(seconds), this.y(share));
      this.pen.lineTo(this.x(points[place + 1]?.[0] ?? end), this.y(share));
    });
  }

  stroke(colour, width) {
    this.pen.strokeStyle = this.colour(colour);
    this.pen.lineWidth = width;
    this.pen.stroke();
  }
}
