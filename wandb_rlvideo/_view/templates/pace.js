// Which of a player's frames goes with each tick of the stage's clock.
class Pace {
  // `ticks` has the tick at which each frame appears.
  constructor(ticks, ticksPerFrame) {
    Object.assign(this, { ticks, ticksPerFrame, end: ticks.at(-1) });
  }

  // If both clips know their frames' steps, the clock ticks at each frame of either. Otherwise it counts frames.
  static of(lastFrames, signals) {
    const gaps = signals.map((each, place) => each?.positions.length === lastFrames[place] + 1 && each.stepsPerFrame);
    if (!gaps.every(Boolean)) return lastFrames.map((last) => last !== null && new Pace([...Array(last + 1).keys()], 1));
    const [positions, ticks, least] = [signals.map((each) => each.positions), [[], []], Math.min(...gaps)];
    const next = () => positions.map((own, place) => own[ticks[place].length] ?? Infinity);
    for (let tick = 0, now = -Infinity; Number.isFinite(Math.min(...next())); tick++) {
      const due = next();
      // Once the finer clip has ended, the clock keeps its pace.
      now = Math.min(...due, due.includes(Infinity) ? now + least : Infinity);
      due.forEach((position, place) => position <= now + 1e-6 && ticks[place].push(tick));
    }
    return ticks.map((own, place) => new Pace(own, gaps[place] / least));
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
