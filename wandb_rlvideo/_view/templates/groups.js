// The clips by one label or config entry, with how often each group succeeds, or else its return.
// The least successful is first.
class Groups {
  constructor(onPick) {
    this.onPick = onPick;
  }

  // `among` are the clips that pass every filter but those for the group and the outcome.
  show(among, { by, group: chosen, run, key }) {
    const groups = this.#groups(among, by, { run, key });
    const isJudged = groups.some((group) => group.judged);
    const isOfEpisodes = groups.some((group) => group.isOfEpisodes);
    setText($("groups-name"), by);
    setText($("groups-rate"), isJudged ? `${isOfEpisodes ? "Episodes" : "Clips"} that succeeded` : "Last return, mean of runs");
    const [focused, top] = [document.activeElement.closest("#groups > *")?.title, $("groups").scrollTop];
    const rows = groups.map((group) => this.#row(group, by, group.value === chosen, isJudged));
    $("groups").replaceChildren();
    for (const row of rows) $("groups").append(row);
    $("groups").scrollTop = top;
    rows.find((row) => row.title === focused)?.focus({ preventScroll: true });
  }

  #groups(among, by, { run, key }) {
    const groups = new Map();
    // Training's episodes and evaluation's are never added up.
    const idOf = (value, itsKey) => JSON.stringify([value, itsKey]);
    const add = (value, itsKey, counts) => {
      const id = idOf(value, itsKey);
      if (!groups.has(id)) groups.set(id, { value, key: itsKey, clips: 0, successes: 0, judged: 0, isOfEpisodes: false, last: new Map() });
      for (const [name, number] of Object.entries(counts)) groups.get(id)[name] += number;
    };
    // The store counts every episode by its task. For another label, there are only the clips to go by.
    const counted = by !== "task" ? [] : runs.filter(({ name }) => !run || name === run)
      .flatMap(({ episodes }) => episodes).filter((row) => row.task && (!key || row.key === key));
    for (const clip of among) {
      const isJudged = !counted.length && clip.outcome !== "unknown";
      add(groupOf(clip, by), clip.key, { clips: 1, successes: isJudged && clip.outcome === "success", judged: isJudged });
    }
    for (const clip of sorted(among.filter((clip) => Number.isFinite(clip.score)), "step")) {
      groups.get(idOf(groupOf(clip, by), clip.key)).last.set(clip.run, clip.score);
    }
    for (const { task, key: itsKey, successes, episodes } of counted) {
      if (groups.has(idOf(task, itsKey)) || !$("search").value) add(task, itsKey, { successes, judged: episodes, isOfEpisodes: true });
    }
    const rate = ({ successes, judged }) => (judged ? successes / judged : 2);
    const byName = new Intl.Collator("en", { numeric: true }).compare;
    return [...groups.values()].sort((a, b) => rate(a) - rate(b) || a.value - b.value || byName(a.value, b.value));
  }

  #row({ value, key, clips, successes, judged, last }, by, isChosen, showsRate) {
    const name = value === NO_LABEL ? `no ${by}` : value;
    const percent = (100 * successes) / judged;
    const score = last.size && !showsRate ? spell([...last.values()].reduce((a, b) => a + b) / last.size) : "";
    const row = html("button", { class: "group", title: `${name} · ${key}`, "aria-pressed": isChosen },
      html("span", { dir: "auto" }, name, keys.length > 1 ? html("small", {}, key) : ""),
      judged ? html("span", { class: "rate", style: `--rate: ${percent}%` }) : html("span"),
      html("span", {}, judged ? `${spell(successes)} of ${spell(judged)}` : score),
      html("span", {}, spell(clips)));
    row.disabled = !clips;
    row.addEventListener("click", () => this.onPick(isChosen ? "" : value, key));
    return row;
  }
}
