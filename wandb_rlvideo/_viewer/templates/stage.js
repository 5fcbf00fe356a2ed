// One or two players on one clock. The longer video leads, and the shorter holds its last frame.
class Stage {
  constructor(figures, { play, seek, time, speed }) {
    Object.assign(this, { figures, controls: { play, seek, time, speed } });
    this.setPlaying(!matchMedia("(prefers-reduced-motion: reduce)").matches);
    play.addEventListener("click", () => this.setPlaying(!this.playing));
    seek.addEventListener("input", () => this.jump(Number(seek.value)));
    const everyFrame = () => {
      this.tick();
      requestAnimationFrame(everyFrame);
    };
    everyFrame();
  }

  get videos() {
    return this.figures.filter((figure) => !figure.hidden).map((figure) => figure.querySelector("video"));
  }

  show(clips) {
    this.figures.forEach((figure, place) => {
      const [clip, video] = [clips[place], figure.querySelector("video")];
      figure.hidden = !clip;
      video.pause();
      if (!clip) return;
      if (video.getAttribute("src") !== clip.source) video.src = clip.source;
      const [title, caption] = figure.querySelector("figcaption").children;
      label(title, clip);
      caption.textContent = clip.caption;
    });
    this.jump(0);
  }

  setPlaying(playing) {
    this.playing = playing;
    this.controls.play.textContent = playing ? "Pause" : "Play";
  }

  jump(seconds) {
    for (const video of this.videos) video.currentTime = Math.min(seconds, video.duration || 0);
  }

  tick() {
    const { videos, controls } = this;
    if (videos.some((video) => video.error)) controls.time.textContent = "A video file is missing.";
    if (!videos.length || videos.some((video) => video.readyState < 2 || video.seeking)) return;
    const leader = videos.reduce((a, b) => (b.duration > a.duration ? b : a));
    const [now, speed] = [leader.currentTime, Number(controls.speed.value)];
    if (this.playing && leader.ended) return this.jump(0);
    for (const video of videos) {
      const goal = Math.min(now, video.duration);
      if (Math.abs(video.currentTime - goal) > 0.1 * Math.max(1, speed)) video.currentTime = goal;
      if (video.playbackRate !== speed) video.playbackRate = speed;
      if (!this.playing) video.pause();
      else if (video.paused && !video.ended) video.play().catch(() => {}); // a newer choice cut in
    }
    controls.seek.max = leader.duration;
    controls.seek.value = now;
    controls.time.textContent = `${now.toFixed(1)} / ${leader.duration.toFixed(1)} s`;
  }
}
