// A canvas with the job's time along the bottom.

import { byId, time } from "./text.js";

const AXIS_HEIGHT = 22;
const ROUND_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200];

/** The least of 1, 2 or 5 times a power of ten that is not below `least`. */
export function roundUp(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function tickEvery(least) {
  if (least < 1) return roundUp(least);
  return ROUND_SECONDS.find((seconds) => seconds >= least) ?? 86400 * roundUp(least / 86400);
}

export class Plot {
  /** `left` is the room for labels, and `height` that of what lies between `top` and the axis. */
  constructor(id, { seconds, left, top, height }) {
    const canvas = byId(id);
    canvas.style.height = `${top + height + AXIS_HEIGHT}px`;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = "12px system-ui, sans-serif";
    this.pen.textBaseline = "middle";
    this.style = getComputedStyle(canvas);
    this.seconds = Math.max(seconds, 0.01);
    this.left = left;
    this.top = top;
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
