// Drawing one signal over `steps` steps. The drawings stretch, so a resize needs no new ones.
const PLOT_COLUMNS = 1500;

const columnEdges = (signal) => {
  const columns = Math.min(signal.steps, PLOT_COLUMNS);
  return Array.from({ length: columns }, (_, n) => [n, n + 1].map((edge) => Math.floor((edge * signal.steps) / columns)));
};

// Where steps share a column, the line passes through their lowest and highest value.
function linePlot(signal, steps, [low, high]) {
  const { values } = signal;
  const height = (value) => (low === high ? 50 : 100 - 100 * ((value - low) / (high - low)));
  const point = (step, y = height(values[step])) =>
    `${((PLOT_COLUMNS * (step + signal.isReward)) / steps).toFixed(2)} ${y.toFixed(2)}`;
  const isJoined = (step) => Number.isFinite(values[step - 1]) && Number.isFinite(values[step]);
  const paths = { zero: low < 0 && high > 0 ? `M0 ${height(0)}H${PLOT_COLUMNS}` : "", line: "", lone: "", infinite: "", nan: "" };
  for (const [from, to] of columnEdges(signal)) {
    let [lowest, highest, isLone] = [null, null, false];
    for (let step = from; step < to; step++) {
      if (!Number.isFinite(values[step])) continue;
      if (lowest === null || values[step] < values[lowest]) lowest = step;
      if (highest === null || values[step] > values[highest]) highest = step;
      isLone ||= !isJoined(step) && !isJoined(step + 1);
    }
    const column = values.subarray(from, to);
    if (column.includes(Infinity)) paths.infinite += `M${point(from, 0)}h0`;
    if (column.includes(-Infinity)) paths.infinite += `M${point(from, 100)}h0`;
    if (signal.isMainReward && column.includes(NaN)) paths.nan += `M${point(from, 0)}v100`;
    if (lowest === null) continue;
    const [first, last] = [Math.min(lowest, highest), Math.max(lowest, highest)].map((step) => point(step));
    paths.line += `${isJoined(from) ? "L" : "M"}${first}L${last}`;
    if (isLone) paths.lone += `M${first}h0M${last}h0`;
  }
  return svg("svg", { viewBox: `0 0 ${PLOT_COLUMNS} 100`, preserveAspectRatio: "none" },
    ...Object.entries(paths).map(([name, d]) => svg("path", { class: name, d })));
}

// [red, green, blue, opacity from 0 to 1], for either theme. Only a gap is left clear.
function heat(value, [low, high]) {
  const isSigned = low < 0 && high > 0;
  const strength = isSigned ? Math.abs(value) / Math.max(-low, high) : low === high ? 0.5 : (value - low) / (high - low);
  const opacity = Number.isNaN(value) ? 0 : 0.08 + 0.92 * clamp(strength, 0, 1);
  return [...(isSigned && value < 0 ? [242, 128, 40] : [66, 133, 250]), opacity];
}

const heatColour = (value, range) => `rgba(${heat(value, range)})`;

// A row for each of a vector's entries, the first on top. Steps that share a column show their mean.
function heatMap(signal, steps, range) {
  const [columns, { values, width }] = [columnEdges(signal), signal];
  const rowHeight = Math.ceil(96 / width); // keeps the rows apart where the picture is smoothed
  const image = new ImageData(columns.length, width * rowHeight);
  columns.forEach(([from, to], column) => {
    for (let entry = 0; entry < width; entry++) {
      let [sum, known] = [0, 0];
      for (let n = from * width + entry; n < to * width; n += width) {
        if (Number.isNaN(values[n])) continue;
        sum += values[n];
        known++;
      }
      const [red, green, blue, opacity] = heat(sum / known, range);
      for (let y = entry * rowHeight; y < (entry + 1) * rowHeight; y++) {
        image.data.set([red, green, blue, 255 * opacity], 4 * (y * columns.length + column));
      }
    }
  });
  // Sharp edges would drop the rows or columns that are thinner than a pixel.
  const edges = width <= 64 && columns.length <= 300 ? "pixelated" : "auto";
  const style = `width: ${(100 * signal.steps) / steps}%; image-rendering: ${edges}`;
  const canvas = html("canvas", { width: image.width, height: image.height, style });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

// The path of a bar for each entry, in a box of 1 by `entries.length`.
function bars(entries, [low, high]) {
  [low, high] = [Math.min(low, 0), Math.max(high, 0)];
  const x = (value) => clamp((value - low) / (high - low || 1), 0, 1);
  return entries.map((value, n) => (Number.isNaN(value) ? "" : `M${x(0)} ${n + 0.1}H${x(value)}v0.8H${x(0)}z`)).join("");
}
