// The terms of a reward in one plot, on one scale, beside their totals. The largest total is first.

// `names` are those of all the clips shown, so that a term has one colour. Returns the node, and its readouts.
function termsPlot(signals, names, range, area) {
  const terms = signals.terms.map((name) => {
    const signal = signals.byName.get(name);
    const total = signal.values.reduce((sum, value) => sum + value, 0);
    const size = Number.isFinite(total) ? Math.abs(total) : 0;
    return { name, signal, total, size, style: `--colour: ${colourOf(names.indexOf(name))}` };
  }).sort((a, b) => b.size - a.size);

  const readouts = [];
  const legend = html("div", { class: "terms" }, ...["", "Total", "", "Now"].map((text) => html("small", {}, text)));
  for (const { name, signal, total, size, style } of terms) {
    area.prepend(fill(linePlot(signal, signals.steps, range ?? [0, 0]), { style }, []));
    const now = html("output");
    legend.append(
      html("span", { class: "swatch", style, title: name }, name.replace("reward/", "")),
      html("span", { class: "total" }, spellBriefly(total)),
      html("i", { style: `${style}; width: ${(100 * size) / (terms[0].size || 1)}%` }),
      now);
    readouts.push({ signal, showEntries: (entries) => setText(now, entries ? spellBriefly(entries[0]) : "–") });
  }
  const scale = html("span", { class: "scale" }, range ? spellRange(range) : "");
  return [html("div", { class: "signal reward-terms" }, html("h3", {}, "reward terms"), scale, area, legend), readouts];
}
