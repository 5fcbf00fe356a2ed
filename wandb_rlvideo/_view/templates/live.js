// Under `gallery --serve`: new clips as they arrive, and the button that asks for one.
const POLL_MILLISECONDS = 2000;
let [version, isCutOff] = [null, false];

function tell(text) {
  setText($("live"), text);
  $("live").hidden = !text;
}

async function poll() {
  let text = null;
  try {
    const response = await fetch("clips.json");
    if (!response.ok) throw new Error(response.statusText);
    const tag = response.headers.get("ETag");
    if (tag !== version) [text, version] = [await response.text(), tag];
    if (isCutOff) tell("");
    isCutOff = false;
  } catch {
    isCutOff = true;
    tell("The server doesn't answer, so no new clips are shown. The page keeps trying.");
  }
  setTimeout(poll, POLL_MILLISECONDS);
  if (text) showData(JSON.parse(text));
}

$("film").addEventListener("click", async () => {
  $("film").disabled = true;
  const asking = fetch("film", { method: "POST", headers: { "X-Gallery": "1" } });
  const answer = await asking.then((response) => response.text(), () => "The server doesn't answer.");
  tell(answer);
  $("film").disabled = false;
  setTimeout(() => $("live").textContent === answer && tell(""), 20_000);
});
setTimeout(poll, POLL_MILLISECONDS);
