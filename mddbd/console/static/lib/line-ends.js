// Conversion between a stored text and a textarea's value, which has only line feeds.

const BOM = "\ufeff";
const LINE_END = /\r\n?|\n/g;

/** Also removes a byte order mark, or typing at the start would go before it. */
export const toEditable = (/** @type {string} */ text) =>
  text.replace(/^\ufeff/, "").replace(LINE_END, "\n");

/**
 * Gives an edited text the original's byte order mark, and each line the end that it had.
 * A new line gets the most common one.
 * @type {(edited: string, original: string) => string}
 */
export function fromEditable(edited, original) {
  const bom = original.startsWith(BOM) ? BOM : "";
  if (!original.includes("\r")) return bom + edited;
  const ends = original.match(LINE_END) ?? [];
  const [usual] = ["\n", "\r\n", "\r"]
    .map((end) => ({ end, count: ends.filter((other) => other === end).length }))
    .sort((a, b) => b.count - a.count);
  const lines = edited.split("\n");
  const origins = matchLines(toEditable(original).split("\n"), lines);
  let previous = "";
  const ended = lines.slice(0, -1).map((line, index) => {
    const end = ends[origins[index]] ?? usual.end;
    // A CR and then an empty line's LF would read as one line end.
    previous = previous === "\r" && !line && end === "\n" ? "\r" : end;
    return line + previous;
  });
  return bom + ended.join("") + lines.at(-1);
}

/**
 * Returns the old index of each new line, or -1, in linear time. As in Heckel's diff, matches
 * spread from both ends and from the lines that occur once in each text.
 * @type {(old: string[], lines: string[]) => number[]}
 */
function matchLines(old, lines) {
  const [inOld, inNew] = [old, lines].map(uniqueIndexes);
  const origins = lines.map((line) => (inNew.get(line) === -1 ? -1 : (inOld.get(line) ?? -1)));
  const taken = new Set(origins);

  /** @type {(step: number, mayDiffer?: boolean) => void} */
  function spread(step, mayDiffer = false) {
    let next = step > 0 ? 0 : old.length - 1;
    for (let at = step > 0 ? 0 : lines.length - 1; at in lines; at += step) {
      const isFree = origins[at] < 0 && next in old && !taken.has(next);
      if (isFree && (mayDiffer || old[next] === lines[at])) taken.add((origins[at] = next));
      if (origins[at] >= 0) next = origins[at] + step;
      else if (!mayDiffer) next = -1;
    }
  }
  spread(1);
  spread(-1);
  spread(1, true); // What is left between the matches are edited lines.
  return origins;
}

/** Maps each line to its index, or to -1 if it is repeated. @param {string[]} lines */
function uniqueIndexes(lines) {
  /** @type {Map<string, number>} */
  const indexes = new Map();
  lines.forEach((line, index) => indexes.set(line, indexes.has(line) ? -1 : index));
  return indexes;
}
