// The keyboard. A key is left to the browser wherever it would scroll something or work a control.
const LIST_MOVES = { ArrowUp: -1, ArrowDown: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity };
const SERIES_MOVES = { ArrowLeft: -1, ArrowRight: 1 };
const FRAME_MOVES = { ",": -1, ".": 1, "<": -10, ">": 10 };
const BUTTONS = { " ": "play", k: "play", c: "pin", f: "full-screen" };

function move(among, from, by, kind) {
  const clip = among[clamp(from + by, 0, among.length - 1)];
  if (clip) pick(clip, pinned, kind);
}

// If the chosen row is out of sight, as after sorting, a move starts from the rows that are in view.
function moveInList(by, kind) {
  const rows = list.inView(visible);
  if (rows.includes(current) || !rows.length || !Number.isFinite(by)) move(visible, visible.indexOf(current), by, kind);
  else move(visible, visible.indexOf(rows.at(by > 0 ? 0 : -1)), 0, kind);
}

function isForBrowser({ key, target }) {
  if (target.matches("#search")) return true;
  if (target.matches("select")) return !(key in FRAME_MOVES);
  if (target.matches("#seek")) return key in LIST_MOVES || key in SERIES_MOVES;
  const overflows = (node) => node.scrollHeight > node.clientHeight + 1;
  const pageScrolls = !document.fullscreenElement && overflows(document.documentElement);
  if (key === " ") return target.matches("button") || (pageScrolls && !target.closest("#list, #chart, #stage"));
  if (!(key in LIST_MOVES)) return false;
  if (target.matches("#list") && key.startsWith("Arrow")) return false;
  return pageScrolls || (target.matches("#signals") && overflows(target));
}

document.addEventListener("keydown", (event) => {
  const { key } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || isForBrowser(event)) return;
  const [line, kind] = [sorted(ownSeries(), "step"), event.repeat ? key : null];
  if (key in LIST_MOVES) moveInList(LIST_MOVES[key], kind);
  else if (key in SERIES_MOVES) move(line, line.indexOf(current), SERIES_MOVES[key], kind);
  else if (key in FRAME_MOVES) stage.step(FRAME_MOVES[key]);
  else if (key.toLowerCase() in BUTTONS) $(BUTTONS[key.toLowerCase()]).click();
  else return;
  event.preventDefault();
});

// A control that was worked with the pointer gives the keys back, or Space would press it again.
let isByPointer = false;
addEventListener("pointerdown", () => (isByPointer = true), true);
addEventListener("keydown", () => (isByPointer = false), true);
for (const [type, controls] of [["click", "button"], ["change", "select"]]) {
  document.addEventListener(type, ({ target }) => {
    if (isByPointer && target.closest(controls)) $("stage").focus({ preventScroll: true });
  });
}
