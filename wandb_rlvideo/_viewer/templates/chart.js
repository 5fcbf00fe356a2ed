// The chart of return against step. Text only ever goes in through textContent.
class Chart {
  constructor(svg, tip, onPick) {
    this.svg = svg;
    this.points = new Map();
    svg.addEventListener("click", (event) => {
      const clip = this.nearest(event);
      if (clip) onPick(clip);
    });
    svg.addEventListener("mousemove", (event) => {
      const clip = this.nearest(event);
      tip.hidden = !clip;
      if (!clip) return;
      const [x, y] = this.points.get(clip);
      tip.textContent = clip.caption;
      tip.style.left = `${Math.max(0, Math.min(x - tip.offsetWidth / 2, svg.clientWidth - tip.offsetWidth)) + 14}px`;
      tip.style.top = `${y - 2}px`;
    });
    svg.addEventListener("mouseleave", () => (tip.hidden = true));
  }

  // Round numbers that span [low, high].
  static ticks(low, high, wanted) {
    if (low === high) [low, high] = [low - 1, high + 1];
    const rough = (high - low) / wanted;
    const unit = 10 ** Math.floor(Math.log10(rough));
    const gap = unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough);
    const first = Math.floor(low / gap);
    return Array.from({ length: Math.ceil(high / gap) - first + 1 }, (_, n) => (first + n) * gap);
  }

  add(tag, attributes, parent = this.svg) {
    const node = document.createElementNS(this.svg.namespaceURI, tag);
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return parent.appendChild(node);
  }

  draw(clips) {
    const plotted = clips.filter((clip) => clip.step !== null && clip.score !== null);
    const { clientWidth: width, clientHeight: height } = this.svg;
    this.svg.replaceChildren();
    this.points.clear();
    if (!plotted.length) {
      const place = { x: width / 2, y: height / 2, "text-anchor": "middle" };
      this.add("text", place).textContent = "No clip here has both a step and a return.";
      return;
    }
    const axis = (name, wanted, from, to) => {
      const values = plotted.map((clip) => clip[name]).sort((a, b) => a - b);
      const ticks = Chart.ticks(values[0], values.at(-1), wanted);
      return [ticks, (value) => from + ((to - from) * (value - ticks[0])) / (ticks.at(-1) - ticks[0])];
    };
    const [steps, x] = axis("step", Math.max(2, width / 110), 52, width - 20);
    const [scores, y] = axis("score", Math.max(2, height / 45), height - 26, 16);
    const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
    for (const score of scores) {
      this.add("line", { x1: 52, x2: width - 20, y1: y(score), y2: y(score) });
      this.add("text", { x: 44, y: y(score) + 4, "text-anchor": "end" }).textContent = brief.format(score);
    }
    for (const step of steps) {
      this.add("text", { x: x(step), y: height - 6, "text-anchor": "middle" }).textContent = brief.format(step);
    }

    const lines = new Map();
    for (const clip of plotted.sort((a, b) => a.step - b.step)) {
      this.points.set(clip, [x(clip.step), y(clip.score)]);
      if (!lines.has(clip.series)) lines.set(clip.series, []);
      lines.get(clip.series).push(clip);
    }
    const r = plotted.length > 300 ? 2 : 4;
    for (const members of lines.values()) {
      const group = this.add("g", { style: `--colour: ${members[0].colour}` });
      const points = members.map((clip) => this.points.get(clip));
      this.add("polyline", { points: points.join(" "), "stroke-dasharray": members[0].dashes }, group);
      for (const [cx, cy] of points) this.add("circle", { class: "point", cx, cy, r }, group);
    }
  }

  mark(current, pinned) {
    for (const ring of this.svg.querySelectorAll(".ring")) ring.remove();
    for (const [clip, name] of [[pinned, "ring pinned"], [current, "ring"]]) {
      const point = this.points.get(clip);
      if (point) this.add("circle", { class: name, cx: point[0], cy: point[1], r: 8 });
    }
  }

  nearest(event) {
    const box = this.svg.getBoundingClientRect();
    let [found, reach] = [null, 40];
    for (const [clip, [x, y]] of this.points) {
      const distance = Math.hypot(x - event.clientX + box.left, y - event.clientY + box.top);
      if (distance < reach) [found, reach] = [clip, distance];
    }
    return found;
  }
}
