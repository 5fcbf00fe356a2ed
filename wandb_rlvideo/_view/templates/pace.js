// Which of a player's frames goes with each tick of the stage's clock.
class Pace {
  // `ticks` has the tick at which each frame appears.
  constructor(ticks) {
    this.ticks = ticks;
    this.end = ticks.at(-1);
    this.ticksPerFrame = this.end / (ticks.length - 1) || 1;
  }

  // The clock counts the frames of the clip that has them closest together. Another keeps to the same step, if both know theirs.
  static of(lastFrames, signals) {
    const gaps = signals.map((each, place) => each?.positions.length === lastFrames[place] + 1 && each.stepsPerFrame);
    const isFiner = (a, b) => gaps[a] < gaps[b] || (gaps[a] === gaps[b] && lastFrames[a] >= lastFrames[b]);
    return lastFrames.map((last, place) => {
      const other = 1 - place;
      const isOwn = !gaps.every(Boolean) || (place ? !isFiner(other, place) : isFiner(place, other));
      if (last === null) return null;
      if (isOwn) return new Pace(Array.from({ length: last + 1 }, (_, frame) => frame));
      return new Pace(Pace.#ticksAt(signals[place].positions, signals[other].positions, gaps[other]));
    });
  }

  // An episode's last frame and the next one's first have one position, so they are paired in turn.
  static #ticksAt(positions, clock, gap) {
    let tick = 0;
    return Array.from(positions, (position, frame) => {
      if (position > clock.at(-1)) return clock.length - 1 + Math.ceil((position - clock.at(-1)) / gap - 1e-6);
      while (clock[tick] < position) tick++;
      if (position === positions[frame - 1] && clock[tick + 1] === position) tick++;
      return tick;
    });
  }

  frameAt(tick) {
    return Math.max(0, countUpTo(this.ticks, tick) - 1);
  }

  // `position` is a frame with a fraction.
  tickAt(position) {
    const frame = Math.floor(position);
    const [from, to = from] = this.ticks.slice(frame, frame + 2);
    return from + (position - frame) * (to - from);
  }
}
