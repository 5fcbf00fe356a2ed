// The chart of return against step, with its legend.
class Chart {
  #points = new Map();
  #clips = [];
  #marked = [];

  constructor(onPick) {
    const chart = $("chart");
    chart.addEventListener("click", (event) => {
      const here = this.#clipsAt(event);
      if (here.length) onPick(here[(here.indexOf(this.#marked[1]) + 1) % here.length]);
      this.#showTip(event);
    });
    chart.addEventListener("mousemove", (event) => this.#showTip(event));
    chart.addEventListener("mouseleave", () => ($("tip").hidden = true));
    new ResizeObserver(() => this.#draw()).observe(chart);
  }

  show(clips) {
    this.#clips = sorted(clips.filter((clip) => clip.step !== null && Number.isFinite(clip.score)), "step");
    const stepless = clips.filter((clip) => clip.step === null).length;
    const reasons = [[stepless, "no step"], [clips.length - this.#clips.length - stepless, "no finite return"]]
      .filter(([number]) => number)
      .map(([number, reason]) => `${count(number, "clip")} with ${reason}`);
    $("unplotted").textContent = reasons.length ? `Not plotted: ${reasons.join(", ")}.` : "";
    $("legend").replaceChildren(...this.#legend());
    this.#draw();
  }

  mark(pinned, current) {
    this.#marked = [pinned, current];
    for (const ring of $("chart").querySelectorAll(".ring")) ring.remove();
    for (const [clip, name] of [[pinned, "ring pinned"], [current, "ring"]]) {
      const point = this.#points.get(clip);
      if (point) $("chart").append(svg("circle", { class: name, cx: point[0], cy: point[1], r: 8 }));
    }
  }

  #legend() {
    const oneEach = (name) => [...new Map(this.#clips.map((clip) => [clip[name], clip])).values()];
    const sample = (shape, text) => html("li", {}, svg("svg", { viewBox: "0 0 26 10" }, shape), text);
    const items = oneEach("run")
      .sort((a, b) => a.place - b.place)
      .map((clip) => html("li", { class: "swatch", style: `--colour: ${clip.colour}`, title: clip.run }, clip.shortRun));
    for (const clip of keys.length > 1 ? oneEach("key") : []) {
      items.push(sample(svg("path", { d: "M0 5H26", "stroke-dasharray": clip.dashes }), clip.key));
    }
    if (this.#clips.some((clip) => clip.outcome === "failure")) {
      items.push(sample(svg("circle", { cx: 21, cy: 5, r: 3 }), "failure"));
    }
    return items;
  }

  #draw() {
    const chart = $("chart");
    chart.replaceChildren();
    this.#points.clear();
    if (!this.#clips.length) {
      chart.append(svg("text", { x: "50%", y: "50%", "text-anchor": "middle" }, "No clip here has both a step and a return."));
      return;
    }
    const [x, y] = this.#drawAxes(chart);
    const r = this.#clips.length > 300 ? 1.75 : 3;
    const lines = new Map(distinct(this.#clips, "series").map((series) => [series, []]));
    for (const clip of this.#clips) {
      this.#points.set(clip, [x(clip.step), y(clip.score)]);
      lines.get(clip.series).push(clip);
    }
    for (const members of lines.values()) {
      const points = members.map((clip) => this.#points.get(clip));
      const line = svg("polyline", { points: points.join(" "), "stroke-dasharray": members[0].dashes });
      const dots = points.map(([cx, cy], n) => svg("circle", { class: `point ${members[n].outcome}`, cx, cy, r }));
      chart.append(svg("g", { style: `--colour: ${members[0].colour}; --width: ${r / 2}px` }, line, ...dots));
    }
    this.mark(...this.#marked);
  }

  // Returns the functions from a step and from a return to pixels.
  #drawAxes(chart) {
    const { width, height } = chart.getBoundingClientRect();
    const span = (name) => extent(this.#clips.map((clip) => clip[name]));
    const room = (marks) => 7.5 * Math.max(...marks.map((mark) => mark.label.length)) + 10;
    const scale = (marks, from, to) => (value) =>
      from + (to - from) * ((value - marks[0].value) / (marks.at(-1).value - marks[0].value));

    const scores = ticks(span("score"), Math.max(2, height / 40));
    const steps = ticks(span("step"), Math.max(2, width / 70), 1);
    const [left, right] = [Math.max(room(scores), room(steps) / 2), width - room(steps) / 2];
    const [x, y] = [scale(steps, left, right), scale(scores, height - 26, 12)];
    for (const { value, label } of scores) {
      chart.append(
        svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
        svg("text", { class: "score", x: left - 10, y: y(value) + 4, "text-anchor": "end" }, label));
    }
    const every = Math.ceil(room(steps) / ((right - left) / (steps.length - 1)));
    for (const { value, label } of steps.filter((_, n) => n % every === 0)) {
      chart.append(svg("text", { class: "step", x: x(value), y: height - 5, "text-anchor": "middle" }, label));
    }
    return [x, y];
  }

  // The clip that is nearest the pointer, and those that its point covers.
  #clipsAt(event) {
    const box = $("chart").getBoundingClientRect();
    const near = ([x, y], reach) => [...this.#points]
      .map(([clip, point]) => ({ clip, distance: Math.hypot(point[0] - x, point[1] - y) }))
      .filter(({ distance }) => distance < reach)
      .sort((a, b) => a.distance - b.distance)
      .map(({ clip }) => clip);
    const [nearest] = near([event.clientX - box.left, event.clientY - box.top], 40);
    return nearest ? near(this.#points.get(nearest), 2) : [];
  }

  #showTip(event) {
    const [here, tip] = [this.#clipsAt(event), $("tip")];
    tip.hidden = !here.length;
    if (tip.hidden) return;
    const place = Math.max(0, here.indexOf(this.#marked[1]));
    const lines = [here[place].shortName, here[place].caption];
    if (here.length > 1) lines.push(`Clip ${place + 1} of ${here.length} on this point. Each click plays another.`);
    tip.textContent = lines.join("\n");
    const [card, chart] = [$("plot"), $("chart")].map((node) => node.getBoundingClientRect());
    const [x, y] = this.#points.get(here[place]);
    const above = chart.top - card.top + y - tip.offsetHeight - 12;
    tip.style.left = `${clamp(chart.left - card.left + x - tip.offsetWidth / 2, 0, card.width - tip.offsetWidth - 2)}px`;
    tip.style.top = `${above > 0 ? above : above + tip.offsetHeight + 24}px`;
  }
}
