// The list of clips.
class List {
  #rows = new Map();
  #marked = [];

  constructor(onPick) {
    $("list").addEventListener("click", ({ target }) => {
      const clip = clipsById.get(target.closest(".row")?.id.replace("clip-", ""));
      if (clip) onPick(clip);
    });
  }

  // For the clips that the page has now.
  build() {
    this.#rows.clear();
    const widths = ["Step", "Return", "Length"].map((heading) => heading.length);
    for (const clip of clips) {
      const score = clip.partial && clip.score === null ? "partial" : spell(clip.score);
      const numbers = [clip.step === null ? "no step" : spell(clip.step), score, spell(clip.length)];
      numbers.forEach((text, n) => (widths[n] = Math.max(widths[n], text.length)));
      const name = html("span", { class: "swatch", title: clip.name }, html("div", {}, clip.shortRun));
      const details = [...clip.labels.values(), ...(keys.length > 1 ? [clip.key] : [])].join(" · ");
      if (details) name.append(html("small", { title: details }, details));
      const sign = { success: "✓", failure: "✗", unknown: "" }[clip.outcome];
      const row = html("div", { id: `clip-${clip.id}`, class: "row", role: "option", style: `--colour: ${clip.colour}` },
        name,
        ...numbers.map((text) => html("span", {}, text)),
        html("span", sign ? { class: clip.outcome, title: clip.outcome, "aria-label": clip.outcome } : {}, sign));
      this.#rows.set(clip, row);
    }
    // No number is ever cut short. Rows have one height, so that those out of sight need no layout.
    const nameLines = runs.length > 1 ? clamp(Math.ceil(Math.max(...runs.map((run) => run.shortName.length)) / 20), 1, 4) : 1;
    $("browser").style.cssText = `
      --columns: ${widths.map((width) => `${width}ch`).join(" ")} ${hasOutcomes ? 14 : 0}px;
      --name-lines: ${nameLines}; --row-height: ${14 + 16 * nameLines + 13 * (keys.length > 1 || clips.some((clip) => clip.labels.size))}px`;
  }

  show(visible) {
    const rows = new DocumentFragment();
    for (const clip of visible) rows.append(this.#rows.get(clip));
    $("list").replaceChildren(rows);
    $("list").scrollTop = 0;
  }

  // Of the listed clips, those whose rows are scrolled into view.
  inView(visible) {
    const { scrollTop, clientHeight, firstChild } = $("list");
    const height = firstChild?.offsetHeight || 1;
    return visible.slice(Math.round(scrollTop / height), Math.ceil((scrollTop + clientHeight) / height));
  }

  // `change` may add or remove rows. The one on top stays where it is, unless the list is at its start.
  keepingPlace(visible, change) {
    const [anchor] = $("list").scrollTop ? this.inView(visible) : [];
    const offset = () => this.#rows.get(anchor)?.getBoundingClientRect().top - $("list").getBoundingClientRect().top;
    const [before, scrolled] = [offset(), $("list").scrollTop];
    change();
    $("list").scrollTop = this.#rows.get(anchor)?.isConnected ? offset() - before : scrolled;
  }

  mark(pinned, current) {
    this.#marked[0]?.classList.remove("pinned");
    this.#marked[1]?.removeAttribute("aria-selected");
    this.#marked = [this.#rows.get(pinned), this.#rows.get(current)];
    this.#marked[0]?.classList.add("pinned");
    this.#marked[1]?.setAttribute("aria-selected", "true");
    $("list").setAttribute("aria-activedescendant", this.#marked[1]?.id ?? "");
  }

  // A small window's page moves too, but only while the user works in the list.
  reveal(clip) {
    if (!this.#rows.get(clip)?.isConnected) return;
    if (document.activeElement === $("list")) return this.#rows.get(clip).scrollIntoView({ block: "nearest" });
    const [list, row] = [$("list"), this.#rows.get(clip)].map((node) => node.getBoundingClientRect());
    $("list").scrollTop += Math.min(0, row.top - list.top) + Math.max(0, row.bottom - list.bottom);
  }
}
