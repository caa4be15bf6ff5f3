// The details of one attempt in the timeline, which the user picks with a mouse, a finger or the arrow keys.

import { byId, fill } from "./text.js";

/** For each key, its steps down the rows and along one. */
const MOVES = {
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  Home: [0, -Infinity],
  End: [0, Infinity],
};

/** The row and the place in it that the keys have led to. It outlasts the next report. */
let picked = [0, 0];

function hideDetails() {
  byId("tip").hidden = byId("outline").hidden = true;
}

/** `rows` has each node's attempts, and `under` gives the attempt at a point of the canvas. */
export function offerDetails({ rows, boxOf, describe, under }) {
  const [canvas, tip, outline] = ["timeline", "tip", "outline"].map(byId);
  const reveal = (attempt, near) => {
    if (!attempt) return hideDetails();
    const { x, y, width, height } = boxOf(attempt);
    tip.hidden = outline.hidden = false;
    Object.assign(outline.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
    fill("tip", describe(attempt));
    // Its width is measured where it has all the room.
    tip.style.left = "0";
    tip.style.left = `${Math.max(0, Math.min(near ?? x, canvas.clientWidth - tip.offsetWidth - 1))}px`;
    tip.style.top = `${y + height + 6}px`;
  };
  const move = ([down, along]) => {
    const within = (place, list) => Math.max(0, Math.min(place, list.length - 1));
    const row = within(picked[0] + down, rows);
    const [attempts, from] = [rows[row] ?? [], rows[picked[0]]?.[picked[1]]];
    const place = down && from ? attempts.findLastIndex((it) => it.start <= from.start) : picked[1] + along;
    picked = [row, within(place, attempts)];
    reveal(attempts[picked[1]]);
  };
  canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) => reveal(under(offsetX, offsetY), offsetX);
  // A finger leaves as soon as it has tapped.
  canvas.onpointerleave = ({ pointerType }) => pointerType === "touch" || hideDetails();
  canvas.onfocus = () => canvas.matches(":focus-visible") && move([0, 0]);
  canvas.onblur = hideDetails;
  canvas.onkeydown = (event) => {
    if (event.key === "Escape") hideDetails();
    if (!Object.hasOwn(MOVES, event.key)) return;
    event.preventDefault();
    move(MOVES[event.key]);
    tip.scrollIntoView({ block: "nearest" });
  };
}
