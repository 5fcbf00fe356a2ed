// The page's state: the controls, the clips that pass them, which one is chosen and which is pinned.
const FILTERS = ["search", "run", "key", "outcome", "group"];
const CONTROLS = [...FILTERS, "by", "sort", "speed"];
let [visible, current, pinned] = [[], null, null];
let beforeSearch = null; // the clip that typing has put aside

const address = new Address(openAddress);
const chart = new Chart(pick);
const list = new List(pick);
const groups = new Groups(pickGroup);
const stage = new Stage(saveAddress);

const valuesOf = (names) => Object.fromEntries(names.map((name) => [name, $(name).value]));
const usual = (name) => (name === "by" && groupNames[0]) || "";
const filters = () => valuesOf([...FILTERS, "by"]);

function notify(...problems) {
  $("notice").textContent = problems.join(" ");
  $("notice").hidden = !problems.length;
}

function saveAddress() {
  if (!current && !$("notice").hidden) return; // the link may work once the page is written again
  const controls = valuesOf(CONTROLS);
  if (!controls.group && controls.by === groupNames[0]) delete controls.by;
  address.write({ clip: current?.id, frame: current && stage.pausedFrame, compare: pinned?.id, ...controls });
}

function openAddress() {
  const [asked, problems] = [address.read(), []];
  beforeSearch = null;
  for (const name of CONTROLS) {
    $(name).value = asked[name] ?? usual(name);
    if ($(name).selectedIndex !== -1) continue;
    problems.push(`This page has no ${name} "${asked[name]}".`);
    $(name).value = usual(name);
  }
  const [clip, other] = [asked.clip, asked.compare].map((id) => {
    if (id && !clipWithId(id)) problems.push(noSuchClip(id));
    return id ? clipWithId(id) : null;
  });
  const frame = /^\d+$/.test(asked.frame) ? Number(asked.frame) : null;
  if (asked.frame && frame === null) problems.push(`"${asked.frame}" is not the number of a frame.`);
  notify(...problems);
  // A search that finds nothing leaves the clip that was playing.
  const isMistyped = asked.search && !clips.some(searchFor(asked.search));
  if (clip && !isMistyped && !matching(filters()).includes(clip)) clearFilters();
  showMatches();
  choose(asked.clip ? clip : firstChoice(), other, frame);
  if (current) list.reveal(current);
}

function clearFilters(except) {
  for (const name of FILTERS) if (name !== except) $(name).value = "";
}

function showMatches() {
  visible = sorted(matching(filters()), $("sort").value || "step");
  const judged = visible.filter((clip) => clip.outcome !== "unknown");
  const successes = judged.filter((clip) => clip.outcome === "success").length;
  $("count").textContent = (visible.length < clips.length ? `${spell(visible.length)} of ` : "") + count(clips.length, "clip")
    + (judged.length ? ` · ${spell(successes)} of ${spell(judged.length)} succeeded` : "");
  const id = idIn($("search").value);
  $("no-match").hidden = visible.length > 0;
  $("no-match").firstChild.textContent =
    !clips.length ? "There are no clips yet." : id && !clipWithId(id) ? noSuchClip(id) : "No clip matches the filters.";
  $("clear").hidden = !clips.length;
  list.show(visible);
  chart.show(visible);
  if (groupNames.length) groups.show(matching({ ...filters(), group: "", outcome: "" }), filters());
}

function firstChoice() {
  return ($("sort").value.includes("score") ? visible[0] : progression(visible).at(-1)) ?? null;
}

function ownSeries() {
  return visible.filter((clip) => clip.series === current?.series);
}

function choose(clip, pin = pinned, frame = null) {
  [current, pinned] = [clip, pin];
  $("pin").setAttribute("aria-pressed", Boolean(pinned));
  $("pin").disabled = !current && !pinned;
  $("first-last").disabled = progression(ownSeries()).length < 2;
  $("no-clip").hidden = Boolean(current);
  list.mark(pinned, current);
  chart.mark(pinned, current);
  stage.show([pinned, current], frame);
  saveAddress();
}

// The user's own choice.
function pick(clip, pin = pinned, kind = null) {
  notify();
  address.beginStep(kind);
  beforeSearch = null;
  if (clip === current && pin === pinned) stage.replayIfEnded();
  choose(clip, pin);
  list.reveal(clip);
}

// A group opens on its latest failure, since that is what one comes to see.
function pickGroup(value, key) {
  $("group").value = value;
  notify();
  showMatches();
  const failure = value && progression(visible.filter((clip) => clip.key === key && clip.outcome === "failure")).at(-1);
  if (failure) pick(failure);
  else applyControls();
}

function applyControls() {
  notify();
  showMatches();
  address.beginStep();
  beforeSearch = null;
  if (visible.includes(current) || !visible.length) choose(visible.length ? current : null);
  else pick(firstChoice());
}

// A slip of the finger doesn't cost the clip: it stays while nothing is found, and comes back once it is.
function applySearch() {
  notify();
  if (clipWithId($("search").value)) clearFilters("search");
  showMatches();
  address.beginStep("search");
  beforeSearch = clipWithId($("search").value) ?? beforeSearch ?? current;
  choose([beforeSearch, current].find((clip) => visible.includes(clip)) ?? firstChoice() ?? current);
  if (current) list.reveal(current);
}

// `options` are a value and a text each. The chosen one stays, even if no clip has it any more.
function fillMenu(name, options) {
  const [menu, { value }] = [$(name), $(name)];
  if (value && !options.some(([each]) => each === value)) options.push([value, value]);
  if (String(options) === menu.dataset.options) return; // or an open menu would close
  menu.dataset.options = options;
  menu.replaceChildren(...options.map(([each, text]) => html("option", { value: each, title: each }, text)));
  if (value) menu.value = value;
}

// At first, and whenever the server has news.
function showData(data) {
  const chosenRun = clips.find((clip) => clip.run === $("run").value);
  list.keepingPlace(visible, () => {
    setClips(data);
    if (chosenRun) $("run").selectedOptions[0].value = chosenRun.run; // a namesake gives it a suffix
    const outcomes = new Set(hasOutcomes ? ["success", "failure", ...distinct(clips, "outcome")] : []);
    const all = ["", "All"];
    fillMenu("run", [all, ...runs.map((run) => [run.name, run.shortName])]);
    fillMenu("key", [all, ...keys.map((key) => [key, key])]);
    fillMenu("outcome", [all, ...[...outcomes].map((name) => [name, name[0].toUpperCase() + name.slice(1)])]);
    fillMenu("by", (groupNames.length ? groupNames : [""]).map((name) => [name, name]));
    $("outcome").parentNode.hidden = !hasOutcomes;
    $("by").parentNode.hidden = groupNames.length < 2;
    $("groups-card").hidden = !groupNames.length;
    list.build();
    showMatches();
  });
  stage.describe();
  if (current) choose(current);
  else openAddress();
}

$("by").addEventListener("change", () => pickGroup(""));

for (const name of ["run", "key", "outcome", "sort"]) $(name).addEventListener("change", applyControls);
$("speed").addEventListener("change", saveAddress);
$("search").addEventListener("input", applySearch);
$("clear").addEventListener("click", () => {
  clearFilters();
  applyControls();
});
$("pin").addEventListener("click", () => {
  notify();
  address.beginStep();
  choose(current, pinned ? null : current);
});
$("first-last").addEventListener("click", () => {
  const own = progression(ownSeries());
  pick(own.at(-1), own[0]);
});
showData(JSON.parse($("data").textContent));
