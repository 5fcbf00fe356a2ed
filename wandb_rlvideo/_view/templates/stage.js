// One or two players on one clock, which counts frames. A player that has ended holds its last frame.
class Stage {
  playing = false;
  #autoplay = !matchMedia("(prefers-reduced-motion: reduce)").matches; // until the user pauses
  #frame = 0;
  #strides = new Map(); // for each player that can play: how many of the clock's frames one of its own lasts
  #request = null; // for signals that are still loading

  constructor(onChange) {
    this.onChange = onChange;
    this.players = [$("pinned"), $("current")].map((figure) => new Player(figure, () => this.#recover()));
    this.panel = new SignalPanel((place, frame) => this.pauseAt(frame * (this.#strides.get(this.players[place]) ?? 1)));
    $("play").addEventListener("click", () => this.toggle());
    $("back").addEventListener("click", () => this.step(-1));
    $("forward").addEventListener("click", () => this.step(1));
    $("seek").addEventListener("input", () => this.#moveTo(Number($("seek").value)));
    $("full-screen").addEventListener("click", () =>
      document.fullscreenElement ? document.exitFullscreen() : $("stage").requestFullscreen());
    $("full-screen").hidden = !document.fullscreenEnabled;
    const everyFrame = () => {
      requestAnimationFrame(everyFrame);
      if (this.playing) this.#advance();
    };
    everyFrame();
    this.#display();
  }

  get pausedFrame() {
    return this.playing ? null : this.#frame;
  }

  get #lastFrame() {
    return Math.max(0, ...[...this.#strides.keys()].map((player) => this.#endOf(player)));
  }

  // A new clip starts from its beginning, unless it joins a paused comparison. With `frame`, it pauses there.
  async show(clips, frame = null) {
    const before = this.players.map((player) => player.clip);
    if (frame === null && clips.every((clip, place) => clip === before[place])) return;
    const kept = this.players.find((player, place) => player.clip && player.clip === clips[place]);
    const keptStride = this.#strides.get(kept);
    const hasNewClip = clips.some((clip) => clip && !before.includes(clip));
    if (frame !== null) this.#autoplay = false;
    if (frame !== null || (hasNewClip && (this.#autoplay || !kept))) {
      [this.#frame, this.playing] = [frame ?? 0, this.#autoplay];
    }

    this.#strides.clear();
    this.panel.showFrames([null, null]);
    this.players.forEach((player, place) => {
      player.video.pause();
      player.load(clips[place]);
    });
    const request = (this.#request = Promise.all(clips.map(loadSignals)));
    const signals = await request;
    if (request !== this.#request) return;

    this.#setStrides(signals);
    if (frame === null && keptStride) this.#frame = Math.round((this.#frame / keptStride) * (this.#strides.get(kept) ?? 1));
    this.panel.show(clips, signals);
    this.#request = null;
    this.#moveTo(this.#frame);
  }

  toggle() {
    if (this.playing) return this.pauseAt(this.#frame);
    this.playing = this.#autoplay = true;
    this.#moveTo(this.#frame === this.#lastFrame ? 0 : this.#frame);
  }

  replayIfEnded() {
    if (!this.playing && !this.#request && this.#frame === this.#lastFrame) this.toggle();
  }

  step(frames) {
    this.pauseAt(this.#frame + frames);
  }

  pauseAt(frame) {
    this.playing = this.#autoplay = false;
    this.#moveTo(frame);
  }

  // Where one clip has a frame for every step and the other for every fourth, they keep to one step.
  #setStrides(signals) {
    const paces = signals.map((each) => each?.stepsPerFrame);
    this.players.forEach((player, place) => {
      if (player.isUsable) this.#strides.set(player, paces.every(Boolean) ? paces[place] / Math.min(...paces) : 1);
    });
  }

  #recover() {
    for (const player of this.players) if (!player.isUsable) this.#strides.delete(player);
    this.#moveTo(this.#frame);
  }

  #endOf(player) {
    return Math.ceil(player.lastFrame * this.#strides.get(player) - 1e-6);
  }

  #frameOf(player) {
    return Math.min(player.lastFrame, Math.floor(this.#frame / this.#strides.get(player) + 1e-6));
  }

  #moveTo(frame) {
    // While signals load, the last frame isn't known yet.
    this.#frame = clamp(Math.ceil(frame - 1e-6), 0, this.#request ? Infinity : this.#lastFrame);
    if (this.#request) return;
    if (this.#frame === this.#lastFrame) this.playing = false;
    for (const player of this.#strides.keys()) player.hold(this.#frameOf(player));
    this.#display();
    this.onChange();
  }

  // The longer video leads, and the other is steered to the same frame.
  #advance() {
    const players = [...this.#strides.keys()];
    if (!players.length) return;
    if (!players.every((player) => player.isReady)) return players.forEach((player) => player.video.pause());
    const leader = players.reduce((a, b) => (this.#endOf(a) > this.#endOf(b) ? a : b));
    if (leader.position === leader.lastFrame) return this.#moveTo(Infinity);
    const now = leader.position * this.#strides.get(leader);
    this.#frame = Math.floor(now);
    const speed = Number($("speed").value || 1);
    const framesPerSecond = (speed * this.#strides.get(leader)) / leader.secondsPerFrame;
    for (const [player, stride] of this.#strides) {
      const secondsBehind = (now - player.position * stride) / framesPerSecond;
      const hasEnded = this.#frame >= this.#endOf(player);
      if (hasEnded || (Math.abs(secondsBehind) > 0.3 && Math.abs(now / stride - player.position) > 1)) {
        player.hold(this.#frameOf(player));
      } else {
        const correction = Math.abs(secondsBehind) < 0.01 ? 1 : 1 + 0.2 * Math.sign(secondsBehind);
        player.play(player === leader ? speed : (correction * framesPerSecond * player.secondsPerFrame) / stride);
      }
    }
    this.#display();
  }

  #display() {
    const [frame, last, canPlay] = [this.#frame, this.#lastFrame, this.#strides.size > 0];
    const frames = this.players.map((player) => (this.#strides.has(player) ? this.#frameOf(player) : null));
    this.players.forEach((player, place) => player.showFrameNumber(this.#strides.size > 1 ? frames[place] : null));
    this.panel.showFrames(frames);
    for (const id of ["play", "back", "forward", "seek"]) $(id).disabled = !canPlay;
    setText($("play"), this.playing ? "Pause" : last && frame === last ? "Replay" : "Play");
    setText($("frame"), canPlay ? `frame ${spell(frame)} / ${spell(last)}` : "");
    $("frame").style.minWidth = `${7.5 + 2 * spell(last).length}ch`; // so that the slider keeps still
    Object.assign($("seek"), { max: last, value: frame });
  }
}
