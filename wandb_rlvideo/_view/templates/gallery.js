// The page's state: the controls, the clips that pass them, which one is chosen and which is pinned.
const FILTERS = ["search", "run", "key", "outcome", "group"];
const CONTROLS = [...FILTERS, "by", "sort", "speed"];
let [visible, current, pinned] = [[], null, null];

const address = new Address(openAddress);
const chart = new Chart(pick);
const list = new List(pick);
const groups = new Groups(pickGroup);
const stage = new Stage(saveAddress);

const valuesOf = (names) => Object.fromEntries(names.map((name) => [name, $(name).value]));
const filters = () => valuesOf([...FILTERS, "by"]);

function notify(...problems) {
  $("notice").textContent = problems.join(" ");
  $("notice").hidden = !problems.length;
}

function saveAddress() {
  if (!current && !$("notice").hidden) return; // the link may work once the page is written again
  const controls = valuesOf(CONTROLS);
  if (controls.group) controls.by ||= groupNames[0]; // a later page may have another first
  address.write({ clip: current?.id, frame: current && stage.pausedFrame, compare: pinned?.id, ...controls });
}

function openAddress() {
  const [asked, problems] = [address.read(), []];
  for (const name of CONTROLS) {
    $(name).value = name === "by" && asked.by === groupNames[0] ? "" : asked[name] ?? "";
    if ($(name).selectedIndex !== -1) continue;
    problems.push(`This page has no ${name} "${asked[name]}".`);
    $(name).value = "";
  }
  const [clip, other] = [asked.clip, asked.compare].map((id) => {
    if (id && !clipWithId(id)) problems.push(noSuchClip(id));
    return id ? clipWithId(id) : null;
  });
  const frame = /^\d+$/.test(asked.frame) ? Number(asked.frame) : null;
  if (asked.frame && frame === null) problems.push(`"${asked.frame}" is not the number of a frame.`);
  notify(...problems);
  if (clip && !matching(filters()).includes(clip)) clearFilters();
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
  const id = bare($("search").value);
  $("no-match").hidden = visible.length > 0;
  $("no-match").firstChild.textContent =
    /^[0-9a-f]{16,}$/.test(id) && !clipWithId(id) ? noSuchClip(id) : "No clip matches the filters.";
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
function pick(clip, pin = pinned) {
  notify();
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
  if (visible.includes(current) || !visible.length) choose(visible.length ? current : null);
  else pick(firstChoice());
}

const shortRuns = new Map(clips.map((clip) => [clip.run, clip.shortRun]));
$("run").append(...runs.map((run) => html("option", { value: run, title: run }, shortRuns.get(run))));
$("key").append(...keys.map((key) => new Option(key, key)));
if (hasOutcomes) {
  const outcomes = new Set(["success", "failure", ...distinct(clips, "outcome")]);
  $("outcome").append(...[...outcomes].map((name) => new Option(name[0].toUpperCase() + name.slice(1), name)));
}
$("outcome").parentNode.hidden = !hasOutcomes;
$("by").append(...(groupNames.length ? groupNames : [""]).map((name, place) => new Option(name, place ? name : "")));
$("by").parentNode.hidden = groupNames.length < 2;
$("groups-card").hidden = !groupNames.length;
$("by").addEventListener("change", () => pickGroup(""));

for (const name of ["run", "key", "outcome", "sort"]) $(name).addEventListener("change", applyControls);
$("speed").addEventListener("change", saveAddress);
$("search").addEventListener("input", () => {
  if (clipWithId($("search").value)) clearFilters("search");
  applyControls();
});
$("clear").addEventListener("click", () => {
  clearFilters();
  applyControls();
});
$("pin").addEventListener("click", () => {
  notify();
  choose(current, pinned ? null : current);
});
$("first-last").addEventListener("click", () => {
  const own = progression(ownSeries());
  pick(own.at(-1), own[0]);
});
openAddress();
