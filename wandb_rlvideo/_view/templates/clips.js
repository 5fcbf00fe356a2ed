// The page's clips, oldest first, and the ways to look among them.
const clips = JSON.parse($("clips").textContent);
const distinct = (list, name) => [...new Set(list.map((clip) => clip[name]))];
const [runs, keys] = [distinct(clips, "run"), distinct(clips, "key")];
const clipsById = new Map(clips.map((clip) => [clip.id, clip]));
const colourOf = (place) => `var(--run${place}, oklch(0.66 0.14 ${place * 137.5}))`;
const folded = (text) => text.normalize("NFKC").toLowerCase();
// For each run, the config entries in which runs differ.
const configs = new Map(JSON.parse($("configs").textContent));
const CONFIG = "config.";
const hasOutcomes = clips.some((clip) => clip.outcome !== "unknown");

for (const clip of clips) {
  const [run, key] = [runs.indexOf(clip.run), keys.indexOf(clip.key)];
  for (const name of ["score", "length"]) if (clip[name] !== null) clip[name] = Number(clip[name]);
  const ofKey = keys.length > 1 ? ` · ${clip.key}` : "";
  clip.series = `${run} ${key}`;
  clip.name = clip.run + ofKey;
  clip.shortName = clip.shortRun + ofKey;
  clip.colour = colourOf(run);
  clip.dashes = ["none", "6 4", "1.5 3"][key] ?? `8 3${" 1.5 3".repeat(key - 2)}`;
  clip.labels = new Map(clip.labels);
  const config = configs.get(clip.run);
  clip.groups = new Map([...config.map(([name, value]) => [CONFIG + name, value.trim() || '""']), ...clip.labels]);
  const entries = config.map((entry) => entry.join("="));
  clip.words = folded([clip.run, clip.shortRun, clip.runId ?? "", clip.key, ...entries, ...clip.labels.values()].join(" "));
}

// The labels and config entries. The one that makes the fewest groups, but more than one, is first, unless there are
// tasks. Seeds are what a group is averaged over, so they come late.
const groupsBy = (name) => new Set(clips.map((clip) => clip.groups.get(name))).size;
const groupNames = [...new Set(clips.flatMap((clip) => [...clip.groups.keys()]))]
  .map((name) => [name, groupsBy(name)])
  .map(([name, groups]) => [name, groups < 2 ? clips.length + 1 : name === "task" ? 0 : /seed/i.test(name) ? clips.length : groups])
  .sort((a, b) => a[1] - b[1])
  .map(([name]) => name);
// A label is never blank, so a blank stands for a clip that lacks it.
const NO_LABEL = " ";
const groupOf = (clip, by) => clip.groups.get(by || groupNames[0]) ?? NO_LABEL;

// A value that is copied from W&B may come with quotes.
const bare = (text) => folded(text).replace(/^[\s"']+|[\s"']+$/g, "");
const clipWithId = (text) => clipsById.get(text) ?? clipsById.get(bare(text)) ?? null;
const noSuchClip = (id) => `This page has no clip with the id ${id}. It may be newer than the page, or deleted.`;

function matching({ search, by, group, ...menus }) {
  const words = bare(search).split(/\s+/);
  // A short word, such as a seed, would be found in most ids.
  const has = (clip, word) => clip.words.includes(word) || (word.length >= 8 && clip.id.includes(word));
  const chosen = Object.entries(menus).filter(([, value]) => value);
  return clips.filter((clip) =>
    (!group || groupOf(clip, by) === group)
    && chosen.every(([name, value]) => clip[name] === value)
    && words.every((word) => has(clip, word)));
}

// Clips that lack the value go last, in either direction.
function sorted(list, order) {
  const [name, sign] = [order.replace("-", ""), order.startsWith("-") ? -1 : 1];
  const lacks = (clip) => clip[name] === null || Number.isNaN(clip[name]);
  return [...list].sort((a, b) => lacks(a) - lacks(b) || (lacks(a) ? 0 : sign * (a[name] - b[name]) || 0));
}

// The clips that can be called first or last, in order: whole ones with a step, where there are such.
function progression(list) {
  for (const isBetter of [(clip) => clip.step !== null, (clip) => !clip.partial]) {
    if (list.some(isBetter)) list = list.filter(isBetter);
  }
  return sorted(list, "step");
}
