// A clip's signals. An annotation belongs to the start of its step, and a reward to the end.
class Signals {
  constructor({ byName, framePositions, frameSteps, firstFrames, terms = [] }) {
    this.positions = unpack(framePositions); // how many steps lie before each frame
    this.frameSteps = unpack(frameSteps); // whose annotations each frame shows, or -1 at an episode's end
    this.firstFrames = new Set(firstFrames); // of each episode
    this.terms = terms; // the names of the reward's parts
    this.byName = new Map(byName.map(([name, packed]) => [name, {
      values: unpack(packed), // step by step
      steps: packed.shape[0],
      width: packed.shape[1] ?? 1,
      isMainReward: name === "reward", // whose NaN is the env's own, and no gap
      isReward: name === "reward" || terms.includes(name),
    }]));
    this.steps = Math.max(this.positions.at(-1) ?? 0, ...[...this.byName.values()].map((signal) => signal.steps));
  }

  // The usual distance between frames. An episode's last frame may come sooner.
  get stepsPerFrame() {
    const gaps = this.positions.slice(1).map((position, n) => position - this.positions[n]).filter((gap) => gap > 0);
    return gaps.sort()[gaps.length >> 1];
  }

  // The positions at which one episode ends and another begins.
  get episodeEnds() {
    return [...this.firstFrames].slice(1).map((frame) => this.positions[frame]);
  }

  frameNearest(position) {
    const after = countUpTo(this.positions, position);
    return after === 0 || this.positions[after] - position < position - this.positions[after - 1] ? after : after - 1;
  }

  // The entries of `signal` that go with `frame`, or null if it has none.
  readout({ values, steps, width, isReward, isMainReward }, frame) {
    let [from, to] = [this.frameSteps[frame], this.frameSteps[frame] + 1];
    if (isReward) {
      if (this.firstFrames.has(frame)) return null;
      [from, to] = [this.positions[frame - 1], this.positions[frame]].map(Math.floor);
    }
    if (!(0 <= from && from < to && to <= steps)) return null;
    const sums = Array(width).fill(0);
    for (let n = from * width; n < to * width; n++) sums[n % width] += values[n];
    return sums.every(Number.isNaN) && !isMainReward ? null : sums;
  }
}

function unpack({ bits, data }) {
  const text = atob(data);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return new (bits === 32 ? Float32Array : Float64Array)(bytes.buffer);
}

const recentSignals = new Map();

// Null if the clip has none, or if their file is missing or damaged.
function loadSignals(clip) {
  if (!clip?.signalsSource) return null;
  const loading = recentSignals.get(clip) ?? new Promise((resolve) => {
    const script = html("script", { src: clip.signalsSource });
    script.onload = script.onerror = () => {
      script.remove();
      resolve(script.signals ? new Signals(script.signals) : null);
    };
    document.head.append(script);
  });
  recentSignals.delete(clip);
  recentSignals.set(clip, loading);
  if (recentSignals.size > 4) recentSignals.delete(recentSignals.keys().next().value);
  return loading;
}
