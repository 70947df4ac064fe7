// The words in which two texts differ, by Myers's diff algorithm.

/** @typedef {{text: string, isChanged: boolean}} Segment */

const MAX_EDITS = 1000;
const MAX_COMPARISONS = 20_000_000;
/** Below this share of common text, one text replaces the other, and marks would be noise. */
const MIN_SIMILARITY = 0.3;
const UNSPACED = ["Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar"]
  .map((script) => `\\p{scx=${script}}`)
  .join("");
/** A word, a run of spaces, or one character. Scripts without spaces go by character. */
const TOKEN = new RegExp(
  `(?:(?![${UNSPACED}])[\\p{L}\\p{N}_]\\p{M}*){1,200}|[ \\t]+|[\\r\\n]|\\p{RI}{2}|` +
    ".(?:\\p{M}|\\p{Emoji_Modifier}|\\u200d\\p{Extended_Pictographic}){0,30}",
  "gsu",
);

/**
 * Splits both texts into changed and unchanged segments. Returns null if they share too little.
 * @type {(before: string, after: string) => Segment[][] | null}
 */
export function diffWords(before, after) {
  const [a, b] = [before, after].map((text) => /** @type {string[]} */ (text.match(TOKEN) ?? []));
  const changed = findChanged(a, b);
  const sides = [toSegments(a, changed[0]), toSegments(b, changed[1])];
  const common = sides[0].reduce((sum, part) => sum + (part.isChanged ? 0 : part.text.length), 0);
  return common >= MIN_SIMILARITY * Math.min(before.length, after.length) && common ? sides : null;
}

/**
 * Flags the tokens outside a longest common subsequence or, if finding one costs too much, all
 * those between the common prefix and suffix.
 * @type {(a: string[], b: string[]) => boolean[][]}
 */
function findChanged(a, b) {
  const shortest = Math.min(a.length, b.length);
  let [head, tail] = [0, 0];
  while (head < shortest && a[head] === b[head]) head++;
  while (head + tail < shortest && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  const flags = [a, b].map((tokens) => tokens.map(() => false));
  const edits = shortestEdit(a.slice(head, a.length - tail), b.slice(head, b.length - tail));
  if (!edits) return flags.map((side) => side.fill(true, head, side.length - tail));
  for (const [side, index] of edits) flags[side][head + index] = true;
  return flags;
}

/**
 * Returns each edit as its side, 0 for `a` and 1 for `b`, and its index there.
 * @type {(a: string[], b: string[]) => number[][] | null}
 */
function shortestEdit(a, b) {
  /** For each number of edits `d`, the furthest index in `a` on the diagonals -d, -d + 2, … d. */
  const trace = [];
  const isInsertion = (/** @type {Int32Array} */ row, /** @type {number} */ i) =>
    i === 0 || (i < row.length && row[i - 1] < row[i]);
  for (let d = 0, comparisons = 0; d <= MAX_EDITS && comparisons < MAX_COMPARISONS; d++) {
    /** @type {Int32Array} */
    const previous = trace[d - 1];
    const row = (trace[d] = new Int32Array(d + 1));
    for (let i = 0; i <= d; i++) {
      let x = d && (isInsertion(previous, i) ? previous[i] : previous[i - 1] + 1);
      let y = x - (2 * i - d);
      for (; x < a.length && y < b.length && a[x] === b[y]; comparisons++) (x++, y++);
      row[i] = x;
      if (x < a.length || y < b.length) continue;
      return trace.slice(0, d).reduceRight((/** @type {number[][]} */ edits, earlier, step) => {
        edits.push(isInsertion(earlier, i) ? [1, earlier[i] - (2 * i - step)] : [0, earlier[--i]]);
        return edits;
      }, []);
    }
  }
  return null;
}

/** @type {(tokens: string[], changed: boolean[]) => Segment[]} */
function toSegments(tokens, changed) {
  /** @type {Segment[]} */
  const segments = [];
  tokens.forEach((text, index) => {
    // The space between two changed words joins them into one phrase.
    const isChanged =
      changed[index] || Boolean(text === " " && changed[index - 1] && changed[index + 1]);
    const last = segments.at(-1);
    if (last?.isChanged === isChanged) last.text += text;
    else segments.push({ text, isChanged });
  });
  return segments;
}
