// The page's state: which clips pass the filters, which one is chosen, and which is pinned.
const $ = (id) => document.getElementById(id);
const clips = JSON.parse($("clips").textContent);
const distinct = (list, name) => [...new Set(list.map((clip) => clip[name]))];
const [runs, keys] = [distinct(clips, "run"), distinct(clips, "key")];
const digits = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const spell = (number) => (number === null ? "–" : digits.format(number));
let [visible, current, pinned] = [[], null, null];

function label(node, clip) {
  node.className = "swatch";
  node.style.setProperty("--colour", clip.colour);
  node.textContent = node.title = clip.series;
  return node;
}

clips.forEach((clip, number) => {
  clip.series = keys.length > 1 ? `${clip.run} · ${clip.key}` : clip.run;
  clip.colour = `var(--run${runs.indexOf(clip.run) % 8})`;
  clip.dashes = ["none", "6 4", "2 3"][keys.indexOf(clip.key) % 3];
  clip.row = Object.assign(document.createElement("div"), { className: "row", id: `clip${number}` });
  clip.row.setAttribute("role", "option");
  clip.row.append(label(document.createElement("span"), clip));
  const score = clip.partial && clip.score === null ? "partial" : spell(clip.score);
  for (const textContent of [spell(clip.step), score, spell(clip.length)]) {
    clip.row.append(Object.assign(document.createElement("span"), { textContent }));
  }
  clip.row.addEventListener("click", () => choose(clip));
});

const chart = new Chart($("chart"), $("tip"), choose);
const stage = new Stage([$("pinned"), $("current")], {
  play: $("play"), seek: $("seek"), time: $("time"), speed: $("speed"),
});

// Clips that lack the value go last, in either direction.
function sorted(list, order) {
  const [name, sign] = [order.replace("-", ""), order.startsWith("-") ? -1 : 1];
  return [...list].sort((a, b) => (a[name] === null) - (b[name] === null) || sign * (a[name] - b[name]));
}

function choose(clip, pin = pinned) {
  current?.row.removeAttribute("aria-selected");
  pinned?.row.classList.remove("pinned");
  [current, pinned] = [clip, pin];
  current?.row.setAttribute("aria-selected", "true");
  pinned?.row.classList.add("pinned");
  $("pin").setAttribute("aria-pressed", Boolean(pinned));
  $("list").setAttribute("aria-activedescendant", current?.row.id ?? "");
  reveal(current?.row);
  chart.mark(current, pinned);
  stage.show([pinned, current]);
}

// Scrolls the list alone: scrollIntoView would move a narrow page away from the player.
function reveal(row) {
  if (!row) return;
  const [list, box] = [$("list").getBoundingClientRect(), row.getBoundingClientRect()];
  $("list").scrollTop += Math.min(0, box.top - list.top) + Math.max(0, box.bottom - list.bottom);
}

function refresh() {
  const passes = (clip) => ["run", "key"].every((name) => [clip[name], ""].includes($(name).value));
  visible = sorted(clips.filter(passes), $("sort").value);
  $("count").textContent = `${spell(visible.length)} of ${spell(clips.length)} clips`;
  $("list").replaceChildren(...visible.map((clip) => clip.row));
  const series = new Map(visible.map((clip) => [clip.series, clip]));
  $("legend").replaceChildren(...[...series.values()].map((clip) => label(document.createElement("li"), clip)));
  chart.draw(visible);
  choose(visible.includes(current) ? current : sorted(wholeOrAll(visible), "-step")[0]);
}

function wholeOrAll(list) {
  return list.some((clip) => !clip.partial) ? list.filter((clip) => !clip.partial) : list;
}

function ownSeries() {
  return sorted(visible.filter((clip) => clip.series === current?.series), "step");
}

function move(list, by) {
  const place = Math.max(0, Math.min(list.length - 1, list.indexOf(current) + by));
  if (list[place] && list[place] !== current) choose(list[place]);
}

for (const [name, values] of [["run", runs], ["key", keys]]) {
  $(name).append(...values.map((value) => new Option(value, value)));
}
for (const name of ["run", "key", "sort"]) $(name).addEventListener("change", refresh);
$("pin").addEventListener("click", () => choose(current, pinned ? null : current));
$("first-last").addEventListener("click", () => {
  const own = wholeOrAll(ownSeries());
  choose(own.at(-1), own[0]);
});
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  const down = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -1e9, End: 1e9 }[event.key];
  const along = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if ((down || along) && event.target.matches("input")) return;
  if (down) move(visible, down);
  else if (along) move(ownSeries(), along);
  else if (event.key.toLowerCase() === "c") $("pin").click();
  else if (event.key === " " && !event.target.matches("button")) $("play").click();
  else return;
  event.preventDefault();
});
new ResizeObserver(() => {
  chart.draw(visible);
  chart.mark(current, pinned);
}).observe($("plot"));
refresh();
