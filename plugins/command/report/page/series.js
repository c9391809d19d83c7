// One metric of one run, as lists with an entry for each point.
//
// A point is a step, or in a thinned curve a bucket of steps from `first_step` to `last_step`. It has the
// `mean` of its finite values (or null), their `low` and `high` with the `low_step` and `high_step` where they
// were, the number that are `not_finite`, and a place on each axis: `step`, `tokens` and `seconds`.

/** Completes what curve.cpp wrote, which leaves out the lists that say nothing new. */
export function readSeries(written) {
  const series = {
    last_step: written.first_step,
    low: written.mean,
    high: written.mean,
    not_finite: written.mean.map((value) => Number(value === null)),
    ...written,
  };
  series.step = series.first_step.map((first, index) => (first + series.last_step[index]) / 2);
  return series;
}

/** The first index of a sorted list whose value is at least `value`. */
export function lowerBound(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function nearest(sorted, value) {
  const after = Math.min(lowerBound(sorted, value), sorted.length - 1);
  return after > 0 && value - sorted[after - 1] < sorted[after] - value ? after - 1 : after;
}

/**
 * The means over `window` steps around each point. Near the start the window narrows, and it is centred, so
 * a falling loss neither lags nor starts too low.
 */
export function smoothed(series, window) {
  const { step, mean } = series;
  const sums = [0];
  const weights = [0];
  // One huge value would swamp the running sum for good, so such a curve is summed window by window.
  let [smallest, largest] = [Infinity, 0];
  mean.forEach((value, index) => {
    const weight = value === null ? 0 : series.last_step[index] - series.first_step[index] + 1;
    sums.push(sums[index] + weight * value);
    weights.push(weights[index] + weight);
    if (value) {
      [smallest, largest] = [Math.min(smallest, Math.abs(value)), Math.max(largest, Math.abs(value))];
    }
  });
  const sum = (from, to) => {
    if (largest < 1e8 * smallest) return sums[to] - sums[from];
    let total = 0;
    for (let index = from; index < to; ++index) total += (weights[index + 1] - weights[index]) * mean[index];
    return total;
  };
  return mean.map((value, index) => {
    const reach = Math.min(window / 2, (step[index] - step[0]) / 4);
    const [from, to] = [lowerBound(step, step[index] - reach), lowerBound(step, step[index] + reach + 0.25)];
    return value === null || to - from === 1 ? value : sum(from, to) / (weights[to] - weights[from]);
  });
}

/** The lowest value, and its step. */
export function lowest(series) {
  let best = {};
  series.low.forEach((value, index) => {
    if (value !== null && !(value >= best.value)) {
      best = { value, step: (series.low_step ?? series.step)[index] };
    }
  });
  return best;
}

/**
 * An SVG path through the points `from` to `to`. Those in one column of pixels become a stroke from their
 * lowest to their highest, so the path stays short and keeps every spike. `y` gives NaN for a gap.
 */
export function tracePath([from, to], x, y, lows, highs) {
  let path = "";
  let command = "M";
  for (let index = from; index < to;) {
    const column = x(index);
    const first = y(highs[index]);
    let [top, bottom] = [Infinity, -Infinity];
    do {
      for (const pixel of [y(lows[index]), y(highs[index])]) {
        if (pixel < top) top = pixel;
        if (pixel > bottom) bottom = pixel;
      }
    } while (++index < to && x(index) < column + 1);
    if (top > bottom) {
      command = "M";
      continue;
    }
    const [start, end] = first - top < bottom - first ? [top, bottom] : [bottom, top];
    path += `${command}${column.toFixed(1)} ${start.toFixed(1)} ${x(index - 1).toFixed(1)} ${end.toFixed(1)}`;
    command = "L";
  }
  return path;
}
