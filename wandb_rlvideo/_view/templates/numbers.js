// Spelling numbers, and the little arithmetic that several parts share.
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const count = (number, noun) => `${spell(number)} ${noun}${number === 1 ? "" : "s"}`;

const numberFormat = (options) => new Intl.NumberFormat("en", { signDisplay: "negative", ...options }).format;
const twoDecimals = numberFormat({ maximumFractionDigits: 2 });
const fiveDigits = numberFormat({ maximumSignificantDigits: 5 });

function spell(number) {
  if (number === null) return "–";
  const size = Math.abs(number);
  if (Number.isFinite(size) && size && (size < 1e-4 || size >= 1e15)) {
    return Number(number.toPrecision(5)).toExponential();
  }
  return size < 1000 ? fiveDigits(number) : twoDecimals(number);
}

const spellBriefly = (number) => spell(Math.abs(number) < 1000 ? Number(number.toPrecision(3)) : number);

// With as many digits as it takes for numbers that differ to look it.
function spellApart(numbers) {
  const exactly = (digits) => (number) => numberFormat({ maximumSignificantDigits: digits })(number);
  const isEnough = (spelling) => new Set(numbers.map(spelling)).size === new Set(numbers).size;
  const spelling = [spellBriefly, spell].find(isEnough) ?? [6, 7, 8, 10, 13].map(exactly).find(isEnough) ?? String;
  return numbers.map(spelling);
}

const spellRange = ([low, high]) => (low === high ? `always ${spell(low)}` : spellApart([low, high]).join(" to "));

// [lowest, highest] of the finite values, or null if there are none.
function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (let n = 0; n < values.length; n++) {
    const value = values[n]; // several times as quick as for...of, over millions
    if (!Number.isFinite(value)) continue;
    if (value < low) low = value;
    if (value > high) high = value;
  }
  return low <= high ? [low, high] : null;
}

// How many of the ascending `values` are at most `limit`.
function countUpTo(values, limit) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] <= limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Round numbers that span [low, high], as {value, label}. A label is never rounded.
function ticks([low, high], wanted, leastGap = 0) {
  if (high - low <= Math.abs(high) * 1e-12) {
    const margin = Math.max(Math.abs(high) / 10, leastGap) || 1;
    [low, high] = [low === 0 ? 0 : low - margin, high + margin];
  }
  const rough = Math.max(high / wanted - low / wanted, leastGap);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const gap = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
  const first = Math.floor(low / gap);
  const values = Array.from({ length: Math.ceil(high / gap) - first + 1 }, (_, n) =>
    Number(((first + n) * gap).toPrecision(15)));
  const largest = Math.max(...values.map(Math.abs));
  const isBrief = largest >= 1e4 && values.every((value) => Number(value.toPrecision(4)) === value);
  const notation = largest < 1e-4 || largest >= 1e15 ? "scientific" : isBrief ? "compact" : "standard";
  const format = numberFormat({ notation, maximumSignificantDigits: 15 });
  return values.map((value) => ({ value, label: value ? format(value).replace("E", "e") : "0" }));
}
