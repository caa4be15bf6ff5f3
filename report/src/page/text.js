// Words, and the elements that hold them. Whatever comes from the report is set as text.

export const byId = (id) => document.getElementById(id);

/** Spells out control characters, as the terminal's messages do. */
export function printable(text) {
  const spelled = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;
  return String(text).replace(/(?![\n\t])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu, spelled);
}

export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.map((child) => (child instanceof Node ? child : printable(child))));
  return element;
}

/** Leaves what has not changed alone, so that a selection in it outlasts the next report. */
export function fill(id, ...children) {
  const element = byId(id);
  const fresh = make("div", "", ...children);
  if (fresh.innerHTML !== element.innerHTML) element.replaceChildren(...fresh.childNodes);
  return element;
}

export function coloured(className, colour, width) {
  const element = make("span", className);
  element.style.background = `var(--${colour})`;
  if (width !== undefined) element.style.width = `${100 * width}%`;
  return element;
}

export const legendItem = (colour, words) => make("li", "", coloured("swatch", colour), words);

const numbers = new Intl.NumberFormat("en-US", { maximumFractionDigits: 1 });
export const grouped = (count) => numbers.format(count);
export const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}.`;

/** In the reader's time zone, which it names. */
export const date = (unixTime) =>
  new Date(1000 * unixTime).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });

export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${grouped(bytes / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

export function time(seconds) {
  const whole = Math.floor(seconds);
  const pair = (large, unit, small, part) => `${Math.floor(large)} ${unit}${small ? ` ${small} ${part}` : ""}`;
  if (seconds < 10) return `${Number(seconds.toFixed(seconds < 0.1 ? 3 : 2))} s`;
  if (seconds < 120) return `${whole} s`;
  if (seconds < 7200) return pair(whole / 60, "min", whole % 60, "s");
  return pair(whole / 3600, "h", Math.floor(whole / 60) % 60, "min");
}
