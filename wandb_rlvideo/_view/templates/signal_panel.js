// The plots under the players: a column for each clip, and a row, with one scale, for each name.
class SignalPanel {
  #columns = [];

  constructor(onSeek) {
    this.onSeek = onSeek;
  }

  show(clips, allSignals) {
    this.#columns = clips
      .map((clip, place) => ({ clip, place, signals: allSignals[place], plots: [], node: html("div", { class: "column" }) }))
      .filter(({ clip }) => clip);
    const plotted = this.#columns.filter(({ signals }) => signals?.steps);
    const terms = [...new Set(plotted.flatMap(({ signals }) => signals.terms))];
    const names = [...new Set(plotted.flatMap(({ signals }) => [...signals.byName.keys()]))].filter((name) => !terms.includes(name));
    const rangeOf = (wanted) => extent(plotted.flatMap(({ signals }) =>
      wanted.flatMap((name) => extent(signals.byName.get(name)?.values ?? []) ?? [])));
    for (const name of names) {
      const range = rangeOf([name]);
      for (const column of plotted) column.node.append(this.#plot(column, name, range));
    }
    for (const column of terms.length ? plotted : []) {
      const [node, readouts] = termsPlot(column.signals, terms, rangeOf(terms), this.#area(column));
      column.node.insertBefore(node, column.node.children[names[0] === "reward" ? 1 : 0] ?? null);
      column.plots.push(...readouts);
    }
    for (const { clip, signals, node } of this.#columns) {
      node.style.cssText = `--colour: ${clip.colour}; grid-row: 1 / span ${names.length + (terms.length ? 2 : 1)}`;
      const problem = clip.signalsSource && !signals && `The signals are missing or damaged: ${clip.signalsSource}`;
      node.append(signals?.steps ? this.#axis(signals) : html("p", { class: "absent" }, problem || "This clip has no signals."));
    }
    $("signals").replaceChildren(...this.#columns.map(({ node }) => node));
    $("signals").hidden = !clips.some((clip) => clip?.signalsSource);
  }

  // The frame of each player, or null.
  showFrames(frames) {
    for (const column of this.#columns) {
      const [{ signals, node, plots }, frame] = [column, frames[column.place]];
      if (!signals?.steps || frame === column.frame) continue;
      column.frame = frame;
      const isKnown = frame !== null && frame < signals.positions.length;
      node.classList.toggle("no-cursor", !isKnown);
      node.style.setProperty("--cursor", `${(100 * signals.positions[frame]) / signals.steps}%`);
      setText(node.querySelector(".axis output"), isKnown ? `step ${spell(signals.positions[frame])}` : "");
      for (const { signal, showEntries } of plots) showEntries(isKnown ? signals.readout(signal, frame) : null);
    }
  }

  #plot(column, name, range) {
    const { signals } = column;
    const signal = signals.byName.get(name);
    const [readout, scale] = [html("output"), html("span", { class: "scale" })];
    const node = html("div", { class: "signal" }, html("h3", { title: name }, name), scale, readout);
    if (!signal?.steps || !signal.width) {
      readout.textContent = "not recorded";
      return node;
    }
    if (range) scale.textContent = scale.title = spellRange(range);
    range ??= [0, 0];
    const isVector = signal.width > 1;
    const area = this.#area(column);
    area.prepend((isVector ? heatMap : linePlot)(signal, signals.steps, range));
    node.append(area);

    const currentBars = svg("path");
    if (isVector) {
      const stops = Array.from({ length: 9 }, (_, n) => heatColour(range[0] + (n / 8) * (range[1] - range[0]), range));
      scale.prepend(html("i", { style: `background: linear-gradient(90deg, ${stops})` }));
      area.style.height = `${clamp(8 * signal.width, 36, 96)}px`;
      node.append(svg("svg", { class: "bars", viewBox: `0 0 1 ${signal.width}`, preserveAspectRatio: "none" }, currentBars));
    }
    const showEntries = (entries) => {
      setText(readout, entries ? summarise(entries) : "–");
      if (!isVector) return;
      readout.title = entries?.map((value, n) => `[${n}] ${Number(value.toPrecision(7))}`).join("   ") ?? "";
      currentBars.setAttribute("d", entries ? bars(entries, range) : "");
    };
    column.plots.push({ signal, showEntries });
    return node;
  }

  // What every plot lies in: it marks the ends of episodes and the current frame, and seeks.
  #area({ signals, place }) {
    const ends = signals.episodeEnds.map((position) => `M${position} 0v1`).join("");
    const area = html("div", { class: "area" },
      svg("svg", { viewBox: `0 0 ${signals.steps} 1`, preserveAspectRatio: "none" }, svg("path", { class: "ends", d: ends })),
      html("div", { class: "cursor" }));
    if (signals.positions.length) this.#seekOnDrag(area, (share) => this.onSeek(place, signals.frameNearest(share * signals.steps)));
    return area;
  }

  #axis(signals) {
    return html("div", { class: "axis" }, html("span", {}, "0"), html("output"), html("span", {}, spell(signals.steps)));
  }

  #seekOnDrag(area, seek) {
    const seekTo = (event) => {
      const box = area.getBoundingClientRect();
      seek((event.clientX - box.left) / box.width);
    };
    area.addEventListener("click", seekTo);
    let [start, isDragged] = [null, false];
    area.addEventListener("pointerdown", (event) => {
      [start, isDragged] = [event, event.pointerType === "mouse"];
      area.setPointerCapture(event.pointerId);
    });
    area.addEventListener("pointermove", (event) => {
      if (!area.hasPointerCapture(event.pointerId)) return;
      // A finger that goes up or down is about to scroll.
      isDragged ||= Math.abs(event.clientX - start.clientX) > 6 + Math.abs(event.clientY - start.clientY);
      if (isDragged) seekTo(event);
    });
  }
}

// A long vector has room only for its highest entry.
function summarise(entries) {
  if (entries.length === 1) return spell(entries[0]);
  if (entries.length <= 4) return spellApart(entries).join("  ");
  const [highest, next = highest] = entries.filter((value) => !Number.isNaN(value)).sort((a, b) => b - a);
  return `highest [${entries.indexOf(highest)}] ${spellApart([highest, next])[0]}`;
}
