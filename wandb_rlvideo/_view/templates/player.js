// One video and its caption. It is moved by frames, whose times come from the video's own index.
class Player {
  clip = null;
  #waitingSince = null;
  #heldAt = null; // the time that it is to be paused at
  #isCutShort = false;
  #isPlaced = true; // whether it is known at which of the browser's times the video begins
  #starts = []; // in seconds: of each frame, and then the end of the last

  // `onReset` is called when the video has failed, or has lost its place.
  constructor(figure, onReset) {
    this.figure = figure;
    this.video = figure.querySelector("video");
    this.still = figure.querySelector("canvas");
    this.#paintStills();
    // Chromium takes the place where a file was cut short for its end, and says nothing.
    for (const type of ["seeked", "ended"]) {
      this.video.addEventListener(type, () => {
        if (!(this.video.ended && this.video.currentTime < this.#starts.at(-2) - 0.001)) return;
        this.#isCutShort = true;
        this.#showProblem();
        onReset();
      });
    }
    // Where the first frame is not at 0, Firefox moves it there.
    this.video.addEventListener("loadeddata", () => {
      if (this.#isPlaced) return;
      if (!this.video.currentTime) this.#starts = this.#starts.map((time) => time - this.#starts[0]);
      this.#isPlaced = true;
      onReset();
    });
    this.video.addEventListener("error", () => {
      this.#showProblem();
      onReset();
    });
    this.video.addEventListener("loadedmetadata", async () => {
      if (await this.#makeSeekable()) onReset();
    });
  }

  get isUsable() {
    return Boolean(this.clip?.frameTimes) && !this.video.error && !this.#isCutShort;
  }

  get isReady() {
    return this.#isPlaced && this.video.readyState >= HTMLMediaElement.HAVE_CURRENT_DATA && !this.video.seeking;
  }

  get lastFrame() {
    return this.#starts.length - 2;
  }

  get secondsPerFrame() {
    return (this.#starts.at(-1) - this.#starts[0]) / (this.lastFrame + 1) || 1;
  }

  // The frame that the video has reached, with a fraction.
  get position() {
    const time = this.video.currentTime;
    const frame = Math.max(0, countUpTo(this.#starts, time) - 1);
    if (frame >= this.lastFrame || this.video.ended) return this.lastFrame;
    return frame + Math.max(0, time - this.#starts[frame]) / (this.#starts[frame + 1] - this.#starts[frame]);
  }

  load(clip) {
    if (clip === this.clip) return;
    this.clip = clip;
    this.figure.hidden = !clip;
    this.still.hidden = true;
    [this.#isCutShort, this.#heldAt] = [false, null];
    URL.revokeObjectURL(this.video.src);
    if (clip?.frameTimes) {
      const [perSecond, start, durations] = clip.frameTimes;
      const times = [start];
      for (const [frames, duration] of durations) for (let n = 0; n < frames; n++) times.push(times.at(-1) + duration);
      this.#starts = times.map((time) => time / perSecond);
      this.#isPlaced = !start;
      this.video.src = clip.source;
    } else {
      this.video.removeAttribute("src");
      this.video.load();
    }
    if (clip) this.describe();
  }

  // Pauses on exactly this frame. Its very start could round to the frame before.
  hold(frame) {
    const [start, end] = this.#starts.slice(frame, frame + 2);
    const time = start + Math.min(0.004, (end - start) / 2);
    this.video.pause();
    this.#heldAt = time;
    if (this.#isPlaced && Math.abs(this.video.currentTime - time) > 1e-5) this.video.currentTime = time;
  }

  play(rate) {
    this.#heldAt = null;
    rate = clamp(rate, 1 / 16, 16); // what browsers allow
    if (this.video.playbackRate !== rate) this.video.playbackRate = rate;
    if (this.video.paused && !this.video.ended) this.video.play().catch(() => {}); // a newer choice cut in
  }

  // Covers a picture that is not yet the one asked for, unless that comes at once. Returns whether it does.
  showWait(isBusy) {
    const isElsewhere = this.#heldAt !== null && Math.abs(this.video.currentTime - this.#heldAt) > 0.05;
    const isWaiting = this.isUsable && (isBusy || !this.isReady || isElsewhere);
    this.#waitingSince = isWaiting ? this.#waitingSince ?? performance.now() : null;
    const isShown = isWaiting && performance.now() - this.#waitingSince > 300;
    this.figure.querySelector(".wait").hidden = !isShown;
    return isShown;
  }

  showFrameNumber(frame) {
    setText(this.figure.querySelector("output"), frame === null ? "" : `frame ${spell(frame)}`);
  }

  // After a seek, Chromium now and then leaves the old picture on the screen. A copy covers it.
  #paintStills() {
    const { video, still } = this;
    video.requestVideoFrameCallback?.(() => {
      this.#paintStills();
      still.hidden = !video.paused || !this.isUsable;
      if (still.hidden) return;
      [still.width, still.height] = [video.videoWidth, video.videoHeight];
      still.getContext("2d").drawImage(video, 0, 0, still.width, still.height);
    });
  }

  // A video can't seek if its server sends only whole files, as `python -m http.server` does.
  async #makeSeekable() {
    const { video, video: { src, seekable } } = this;
    if (!src.startsWith("http") || (seekable.length && seekable.end(0) > 0)) return false;
    const blob = await fetch(src).then((response) => response.blob()).catch(() => new Blob()); // which fails to play
    if (video.src !== src) return false;
    video.src = URL.createObjectURL(blob);
    return true;
  }

  describe() {
    const { clip } = this;
    const [heading, , download, caption] = this.figure.querySelector("figcaption").children;
    const [name, fullName] = heading.children;
    this.figure.style.setProperty("--colour", clip.colour);
    name.textContent = clip.shortName;
    fullName.textContent = clip.run === clip.shortRun ? "" : clip.run;
    heading.title = `${clip.name}\nclip id ${clip.id}`;
    caption.textContent = caption.title = clip.caption;
    download.href = clip.source;
    download.download = decodeURIComponent(clip.source.split("/").at(-1));
    this.#showProblem();
  }

  #showProblem() {
    const problem = this.figure.querySelector(".problem");
    problem.hidden = this.isUsable;
    problem.textContent = this.isUsable ? "" : `The video is missing or damaged: ${this.clip.source}`;
    this.figure.querySelector("a").hidden = !this.isUsable;
  }
}
