// The page's clips, oldest first, and the ways to look among them.
let clips = [], runs = [], keys = [], clipsById = new Map(), hasOutcomes = false;
let groupNames = []; // of labels and config entries
const CONFIG = "config.";
const distinct = (list, name) => [...new Set(list.map((clip) => clip[name]))];
const colourOf = (place) => `var(--run${place}, oklch(0.66 0.14 ${place * 137.5}))`;
const folded = (text) => text.normalize("NFKC").toLowerCase();
const spaced = (text) => folded(text).replace(/[\s=_:·]+/g, " ");
const places = new Map(); // a run keeps its colour while the page is open

// A clip that the page has already stays the same object.
function setClips(data) {
  runs = data.runs;
  keys = distinct(data.clips, "key");
  clips = data.clips.map((given) => {
    const [clip, run, key] = [Object.assign(clipsById.get(given.id) ?? {}, given), runs[given.place], keys.indexOf(given.key)];
    if (!places.has(run.digest)) places.set(run.digest, places.size);
    for (const name of ["score", "length"]) if (clip[name] !== null) clip[name] = Number(clip[name]);
    const ofKey = keys.length > 1 ? ` · ${clip.key}` : "";
    [clip.run, clip.shortRun, clip.series] = [run.name, run.shortName, `${run.digest} ${clip.key}`];
    [clip.name, clip.shortName] = [run.name + ofKey, run.shortName + ofKey];
    clip.colour = colourOf(places.get(run.digest));
    clip.dashes = ["none", "6 4", "1.5 3"][key] ?? `8 3${" 1.5 3".repeat(key - 2)}`;
    clip.labels = new Map(given.labels);
    clip.groups = new Map([...run.config.map(([name, value]) => [CONFIG + name, value.trim() || '""']), ...clip.labels]);
    const texts = [run.name, run.shortName, run.id ?? "", clip.key, ...run.config.map((entry) => entry.join("=")), ...clip.labels.values()];
    clip.entries = [...run.config, ...clip.labels].map((entry) => folded(entry.join("=")));
    clip.words = texts.map(spaced).join("\n");
    return clip;
  });
  clipsById = new Map(clips.map((clip) => [clip.id, clip]));
  hasOutcomes = clips.some((clip) => clip.outcome !== "unknown");

  // Tasks are first, and then whatever makes the fewest groups, but more than one. A group is averaged over seeds.
  const groupsBy = (name) => new Set(clips.map((clip) => clip.groups.get(name))).size;
  groupNames = [...new Set(clips.flatMap((clip) => [...clip.groups.keys()]))]
    .map((name) => [name, groupsBy(name)])
    .map(([name, groups]) => [name, groups < 2 ? clips.length + 1 : name === "task" ? 0 : /seed/i.test(name) ? clips.length : groups])
    .sort((a, b) => a[1] - b[1])
    .map(([name]) => name);
}

// A label is never blank, so a blank stands for a clip that lacks it.
const NO_LABEL = " ";
const groupOf = (clip, by) => clip.groups.get(by) ?? NO_LABEL;

// An id may come in quotes, or within a file's name or a link.
const idIn = (text) => folded(text).match(/[0-9a-f]{16,}/)?.[0] ?? null;
const clipWithId = (text) => clipsById.get(text) ?? clipsById.get(idIn(text)) ?? null;
const noSuchClip = (id) => `This page has no clip with the id ${id}. It may be newer than the page, or deleted.`;

// Every word must be found. A number is found only whole, and after the word before it if that names numbers, as "seed" does.
function searchFor(text) {
  if (clipWithId(text)) return (clip) => clip === clipWithId(text);
  const texts = distinct(clips, "words");
  const isFound = (pattern) => texts.some((each) => pattern.test(each));
  // `name=value` is one entry of the config or the labels, or the start of one that is being typed.
  const [terms, entries, known] = [[], [], new Set(clips.flatMap((clip) => clip.entries))];
  const rest = folded(text).replace(/[^\s=]+=\S*/g, (entry) => {
    if (![...known].some((each) => each.startsWith(entry.replace(/=.*/, "=")))) return entry;
    entries.push((each) => each === entry || (!known.has(entry) && each.startsWith(entry)));
    return "";
  });
  for (const word of spaced(rest).replace(/^[ "']+|[ "']+$/g, "").split(" ")) {
    const escaped = word.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
    const whole = new RegExp(`${escaped}(?!\\.?\\d|e-\\d)`);
    const before = terms.at(-1);
    if (!/^-?\d[\d.]*$/.test(word)) {
      terms.push({ word, escaped, pattern: /\d$/.test(word) && isFound(whole) ? whole : new RegExp(escaped) });
    } else if (before?.escaped && isFound(new RegExp(`${before.escaped}[ -]+\\d`))) {
      terms[terms.length - 1] = { word: "", pattern: new RegExp(`${before.escaped}[ -]${whole.source}`) };
    } else {
      terms.push({ word, pattern: new RegExp(`(?<![a-z\\d.])${whole.source}`) });
    }
  }
  // A short word would be found in most ids.
  return (clip) => entries.every((isIt) => clip.entries.some(isIt))
    && terms.every(({ word, pattern }) => pattern.test(clip.words) || (word.length >= 8 && clip.id.includes(word)));
}

function matching({ search, by, group, ...menus }) {
  const [isFound, chosen] = [searchFor(search), Object.entries(menus).filter(([, value]) => value)];
  return clips.filter((clip) =>
    (!group || groupOf(clip, by) === group) && chosen.every(([name, value]) => clip[name] === value) && isFound(clip));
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
