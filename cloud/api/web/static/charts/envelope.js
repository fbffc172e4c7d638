// The lowest and highest value in each slice of a span of time. A chart of it costs the same at
// any rate, and a spike of one sample is never lost.

export const SLICES = 400;
const SLOTS = 2 * SLICES; // room for what arrives ahead of the right edge
const BREAK_FACTOR = 5;

export class Envelope {
  constructor(spanMs) {
    this.sliceMs = spanMs / SLICES;
    this.slices = new Float64Array(SLOTS).fill(-Infinity);
    this.lows = new Float64Array(SLOTS);
    this.highs = new Float64Array(SLOTS);
    this.rises = new Uint8Array(SLOTS);
  }

  add(ts, value) {
    const slice = Math.floor(ts / this.sliceMs);
    const slot = slotOf(slice);
    if (slice > this.slices[slot]) {
      this.slices[slot] = slice;
      this.lows[slot] = this.highs[slot] = value;
    } else if (slice === this.slices[slot] && value < this.lows[slot]) {
      this.lows[slot] = value;
      this.rises[slot] = 0;
    } else if (slice === this.slices[slot] && value > this.highs[slot]) {
      this.highs[slot] = value;
      this.rises[slot] = 1;
    }
  }

  /**
   * Two values for each slice up to `endMs`, as uPlot takes them: a line passes over `undefined`
   * and breaks at `null`. `dots` are the indexes that no line would show.
   */
  column(endMs) {
    const first = Math.floor(endMs / this.sliceMs) - SLICES + 1;
    const values = new Array(2 * SLICES);
    const filled = [];
    let [low, high] = [Infinity, -Infinity];
    for (let i = 0; i < SLICES; i++) {
      const slot = slotOf(first + i);
      if (this.slices[slot] !== first + i) continue;
      const [least, most] = [this.lows[slot], this.highs[slot]];
      values[2 * i] = this.rises[slot] ? least : most;
      if (least !== most) values[2 * i + 1] = this.rises[slot] ? most : least;
      [low, high] = [Math.min(low, least), Math.max(high, most)];
      filled.push(2 * i);
    }
    // A silence much longer than the usual one is not drawn as if there had been readings.
    const steps = filled.slice(1).map((index, i) => index - filled[i]);
    const longest = BREAK_FACTOR * [...steps].sort((a, b) => a - b)[steps.length >> 1];
    const isJoined = (i) => steps[i] <= longest;
    steps.forEach((_, i) => isJoined(i) || (values[filled[i] + 2] = null));
    const dots = filled.filter((_, i) => !isJoined(i - 1) && !isJoined(i));
    return { values, dots, low, high };
  }
}

const slotOf = (slice) => ((slice % SLOTS) + SLOTS) % SLOTS;
