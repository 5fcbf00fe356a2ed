// One or two players on one clock, which counts frames. A player that has ended holds its last frame.
class Stage {
  playing = false;
  #isHeld = false; // whether the user or a link has paused it, and not a clip's end
  #frame = 0;
  #paces = new Map(); // for each player that can play
  #request = null; // for signals that are still loading

  constructor(onChange) {
    this.onChange = onChange;
    this.players = [$("pinned"), $("current")].map((figure) => new Player(figure, () => this.#recover()));
    this.panel = new SignalPanel((place, frame) => this.pauseAt(this.#paces.get(this.players[place])?.tickAt(frame) ?? frame));
    $("play").addEventListener("click", () => this.toggle());
    $("back").addEventListener("click", () => this.step(-1));
    $("forward").addEventListener("click", () => this.step(1));
    $("seek").addEventListener("input", () => {
      this.#isHeld ||= !this.playing;
      this.#moveTo(Number($("seek").value));
    });
    $("full-screen").addEventListener("click", () =>
      document.fullscreenElement ? document.exitFullscreen() : $("stage").requestFullscreen());
    $("full-screen").hidden = !document.fullscreenEnabled;
    const everyFrame = () => {
      requestAnimationFrame(everyFrame);
      if (this.playing) this.#advance();
      const waits = this.players.map((player) => player.showWait(Boolean(this.#request)));
      $("signals").classList.toggle("waiting", waits.includes(true));
    };
    everyFrame();
    this.#display();
  }

  get pausedFrame() {
    return this.#isHeld ? this.#frame : null;
  }

  get #lastFrame() {
    return Math.max(0, ...[...this.#paces.values()].map((pace) => pace.end));
  }

  // A new clip starts from its beginning, unless it joins a paused comparison. With `frame`, it pauses there.
  async show(clips, frame = null) {
    const before = this.players.map((player) => player.clip);
    if (frame === null && clips.every((clip, place) => clip === before[place])) return;
    const kept = this.players.find((player, place) => player.clip && player.clip === clips[place]);
    const keptFrame = this.#paces.get(kept)?.frameAt(this.#frame);
    const hasNewClip = clips.some((clip) => clip && !before.includes(clip));
    const startsAnew = frame !== null || (hasNewClip && !(kept && this.#isHeld));
    if (startsAnew) {
      [this.#frame, this.#isHeld] = [frame ?? 0, frame !== null];
      this.playing = !this.#isHeld && !matchMedia("(prefers-reduced-motion: reduce)").matches;
    }

    this.#paces.clear();
    this.panel.showFrames([null, null]);
    this.players.forEach((player, place) => {
      player.video.pause();
      player.load(clips[place]);
    });
    const request = (this.#request = Promise.all(clips.map(loadSignals)));
    const signals = await request;
    if (request !== this.#request) return;

    const paces = Pace.of(this.players.map((player) => (player.isUsable ? player.lastFrame : null)), signals);
    this.players.forEach((player, place) => paces[place] && this.#paces.set(player, paces[place]));
    if (!startsAnew && keptFrame !== undefined) this.#frame = this.#paces.get(kept)?.tickAt(keptFrame) ?? 0;
    this.panel.show(clips, signals);
    this.#request = null;
    this.#moveTo(this.#frame);
  }

  describe() {
    for (const player of this.players) if (player.clip) player.describe();
  }

  toggle() {
    if (this.playing) return this.pauseAt(this.#frame);
    [this.playing, this.#isHeld] = [true, false];
    this.#moveTo(this.#frame === this.#lastFrame ? 0 : this.#frame);
  }

  replayIfEnded() {
    if (!this.playing && !this.#request && this.#frame === this.#lastFrame) this.toggle();
  }

  step(frames) {
    this.pauseAt(this.#frame + frames);
  }

  pauseAt(frame) {
    [this.playing, this.#isHeld] = [false, true];
    this.#moveTo(frame);
  }

  #recover() {
    for (const player of this.players) if (!player.isUsable) this.#paces.delete(player);
    this.#moveTo(this.#frame);
  }

  #frameOf(player) {
    return this.#paces.get(player).frameAt(this.#frame);
  }

  #moveTo(frame) {
    // While signals load, the last frame isn't known yet.
    this.#frame = clamp(Math.ceil(frame - 1e-6), 0, this.#request ? Infinity : this.#lastFrame);
    if (this.#request) return;
    if (this.#frame === this.#lastFrame) this.playing = false;
    for (const player of this.#paces.keys()) player.hold(this.#frameOf(player));
    this.#display();
    this.onChange();
  }

  // The longer video leads, and the other is steered to the same frame.
  #advance() {
    const players = [...this.#paces.keys()];
    if (!players.length) return;
    if (!players.every((player) => player.isReady)) return players.forEach((player) => player.video.pause());
    const leader = players.reduce((a, b) => (this.#paces.get(a).end > this.#paces.get(b).end ? a : b));
    if (leader.position === leader.lastFrame) return this.#moveTo(Infinity);
    const now = this.#paces.get(leader).tickAt(leader.position);
    this.#frame = Math.floor(now);
    const speed = Number($("speed").value || 1);
    const framesPerSecond = (speed * this.#paces.get(leader).ticksPerFrame) / leader.secondsPerFrame;
    for (const [player, pace] of this.#paces) {
      const [ticksBehind, stride] = [now - pace.tickAt(player.position), pace.ticksPerFrame];
      const [secondsBehind, hasEnded] = [ticksBehind / framesPerSecond, this.#frame >= pace.end];
      if (hasEnded || (Math.abs(secondsBehind) > 0.3 && Math.abs(ticksBehind) > stride)) {
        player.hold(this.#frameOf(player));
      } else {
        const correction = Math.abs(secondsBehind) < 0.01 ? 1 : 1 + 0.2 * Math.sign(secondsBehind);
        player.play(player === leader ? speed : (correction * framesPerSecond * player.secondsPerFrame) / stride);
      }
    }
    this.#display();
  }

  #display() {
    const [frame, last, canPlay] = [this.#frame, this.#lastFrame, this.#paces.size > 0];
    const frames = this.players.map((player) => (this.#paces.has(player) ? this.#frameOf(player) : null));
    this.players.forEach((player, place) => player.showFrameNumber(this.#paces.size > 1 ? frames[place] : null));
    this.panel.showFrames(frames);
    for (const id of ["play", "back", "forward", "seek"]) $(id).disabled = !canPlay;
    setText($("play"), this.playing ? "Pause" : last && frame === last ? "Replay" : "Play");
    setText($("frame"), canPlay ? `frame ${spell(frame)} / ${spell(last)}` : "");
    $("frame").style.minWidth = `${7.5 + 2 * spell(last).length}ch`; // so that the slider keeps still
    Object.assign($("seek"), { max: last, value: frame });
  }
}
