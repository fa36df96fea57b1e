// Which rows a search finds, and how they sort.

const SECONDS = { s: 1, min: 60, h: 3600 };
const PLACE = /^(?:chr)?(\w+):(\d+)(?:-(\d+))?$/;

/** Spells numbers as a program would. */
export const asTyped = (text) => text.replaceAll("−", "-").replace(/(?<=\d),(?=\d{3}(?!\d))/g, "");

function wordsOf(texts) {
  const whole = asTyped(texts.join(" ")).toLowerCase().split(/\s+/).map((word) => word.replace(/^[(“]|[),;.”]$/g, ""));
  return [...whole, ...whole.flatMap((word) => (/^-?[\d.e-]+$/.test(word) ? [] : word.split(/[^\p{L}\p{N}]+/u)))];
}

function finder(wanted) {
  const [, chromosome, first, last] = PLACE.exec(wanted) ?? [];
  if (chromosome) {
    return (word) => {
      const [, own, position] = PLACE.exec(word) ?? [];
      return word === wanted || (own === chromosome && Number(position) >= Number(first) && Number(position) <= Number(last ?? first));
    };
  }
  return /^-?\d*\.\d*$/.test(wanted) ? (word) => word.startsWith(wanted) : (word) => word === wanted;
}

/** Gives a test of a row's texts. It must have every whole word, the start of a decimal, or a place in a range. */
export function matcher(query) {
  const words = asTyped(query).toLowerCase().split(/[\s×]+/).filter(Boolean);
  const finders = words.filter((word, at) => word !== "x" || at === 0 || at === words.length - 1).map(finder);
  return (texts) => {
    const own = finders.length ? wordsOf(texts) : [];
    return finders.every((finds) => own.some(finds));
  };
}

/** Rises with the number that a text begins with. It is a logarithm, since the smallest p-values fit no float. */
export function sortKey(text) {
  const parts = /^(-?)([\d.]+)(?:e([-+]?\d+))?(?: (s|min|h)$)?/.exec(asTyped(text));
  if (!parts) return NaN;
  const size = Math.log10(parts[2] * (SECONDS[parts[4]] ?? 1)) + Number(parts[3] ?? 0);
  return size === -Infinity ? 0 : (parts[1] ? -1 : 1) * (size + 1e10);
}
