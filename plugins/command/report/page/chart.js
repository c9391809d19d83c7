// One chart of lines. All charts share a view: the axis, the zoom, the smoothing and the cursor.
import { badge, card, checkbox, drawing, html, onWidth, replace, svg, swatch } from "./dom.js";
import { count, duration, whole } from "./format.js";
import { clamp, labelled, linearScale, linearTicks, logTicks, timeTicks } from "./scales.js";
import { lowerBound, nearest, smoothed, tracePath } from "./series.js";
import { hideTooltip, showTooltip } from "./tooltip.js";

export class Chart {
  /**
   * `kind` has the `name`, `title` and `format` of the metric, and says if it is `exact`, and so never smoothed.
   * A line has its `run`, `series` and `color`, and says if it is of `validation`.
   */
  constructor(view, kind, lines) {
    Object.assign(this, { view, kind, lines, log: false });
    this.plot = html("div", {
      class: "plot",
      tabindex: 0,
      role: "application",
      "aria-label": `${kind.title}. Arrow keys read values, plus and minus zoom, and Escape resets.`,
      onpointerdown: (event) => this.press(event),
      onpointermove: (event) => this.point(event),
      onpointerup: (event) => this.release(event),
      onpointerleave: (event) => event.pointerType === "touch" || this.leave(),
      onpointercancel: () => this.leave(),
      onblur: () => this.leave(),
      ondblclick: () => view.change({ zoom: null }),
      onkeydown: (event) => this.key(event),
    });
    const logSwitch = checkbox("log", false, (log) => {
      this.log = log;
      this.draw();
    });
    this.element = card(kind.title, [this.legend(), logSwitch], this.plot);
    this.element.dataset.metric = kind.name;
    onWidth(this.plot, () => this.draw());
  }

  legend() {
    const kinds = [false, true].map((wanted) => this.lines.find((line) => line.validation === wanted));
    if (kinds.includes(undefined)) return null;
    return kinds.map(({ validation, color }) => {
      const style = { color: this.view.runs.length > 1 ? "var(--muted)" : color };
      const sample = html("span", { class: validation ? "sample dashed" : "sample", style });
      return html("span", { class: "legend" }, sample, validation ? "validation" : "training");
    });
  }

  /** The shown lines, each with its `places` on the axis, its drawn `values` and the `span` of them in view. */
  visibleLines([low, high]) {
    return this.lines.filter((line) => line.run.shown).map((line) => {
      const window = line.validation || this.kind.exact ? 1 : this.view.window;
      if (line.window !== window) Object.assign(line, { window, values: smoothed(line.series, window) });
      line.places = line.series[this.view.axis];
      line.span = [lowerBound(line.places, low), lowerBound(line.places, high * (1 + 1e-12))];
      return line;
    });
  }

  /** The ends of the vertical axis, after `warp`. */
  range(warp) {
    const values = [];
    for (const { series, span: [from, to], validation } of this.shown) {
      // Where no point is in view, the line between its two neighbours is.
      const [first, end] = from < to || validation
        ? [from, to]
        : [Math.max(0, from - 1), Math.min(to + 1, series.step.length)];
      let indices = Array.from({ length: end - first }, (_, offset) => first + offset);
      if (this.view.clip && indices.length > 1) {
        // Early points stand for fewer steps, so shares are of points that are evenly spaced.
        const step = linearScale([first, end - 1], [series.step[first], series.step[end - 1]]);
        indices = indices.map((index) => nearest(series.step, step(index)));
      }
      for (const list of [series.low, series.high]) {
        for (const index of indices) if (Number.isFinite(warp(list[index]))) values.push(warp(list[index]));
      }
    }
    if (values.length === 0) return [0, 1];
    const sorted = Float64Array.from(values).sort();
    const cut = this.view.clip ? Math.floor(sorted.length * 0.05) : 0;
    const [low, high] = [sorted[cut], sorted.at(-1 - cut)];
    const flat = high - low <= 1e-9 * Math.abs(high);
    const margin = flat ? Math.abs(high) * 0.05 || 1 : (high - low) * (cut > 0 ? 0.25 : 0.05);
    return [low - margin < 0 && sorted[0] >= 0 && !this.log ? 0 : low - margin, high + margin];
  }

  draw() {
    const { clientWidth: width, clientHeight: height } = this.plot;
    if (width === 0) return;
    const domain = this.view.domain();
    this.shown = this.visibleLines(domain);
    const warp = (value) => value === null ? NaN : !this.log ? value : value > 0 ? Math.log10(value) : NaN;
    const range = this.range(warp);
    const wanted = Math.round(height / 55);
    const yTicks = labelled(
      this.log ? logTicks(range, wanted) : linearTicks(range, wanted),
      this.kind.format,
    );
    const left = Math.max(44, 14 + 6.6 * Math.max(...yTicks.map(([, label]) => label.length)));
    const box = this.box = {
      left,
      right: width - (this.view.runs.length > 1 ? 24 : 16),
      top: 10,
      bottom: height - 24,
    };
    const vertical = linearScale(range, [box.bottom, box.top]);
    this.x = linearScale(domain, [box.left, box.right]);
    this.y = (value) => clamp(vertical(warp(value)), -1e5, 1e5);

    const frame = { x: left - 4, y: 0, width: Math.max(1, box.right - left + 8), height: box.bottom + 4 };
    const clipped = svg("svg", { ...frame, viewBox: Object.values(frame).join(" ") }, [
      this.shown.map((line) => this.rawPath(line)),
      this.shown.map((line) => [this.linePath(line), this.dots(line), this.crosses(line)]),
    ]);
    this.overlay = svg("g");
    const letters = this.view.runs.length > 1 && this.letters();
    replace(
      this.plot,
      drawing(width, height, this.axes(domain, yTicks), clipped, letters, this.overlay),
    );
  }

  axes(domain, yTicks) {
    const { left, right, bottom } = this.box;
    const wanted = Math.max(2, (right - left) / 100);
    const format = domain[1] < 1e4 || domain[1] - domain[0] < domain[1] / 100 ? whole : count;
    const xTicks = this.view.axis === "seconds"
      ? timeTicks(domain, wanted)
      : labelled(linearTicks(domain, wanted, 1), format);
    return svg("g", { class: "axes" }, [
      yTicks.map(([value, label]) => [
        svg("path", { d: `M${left} ${this.y(value)}H${right}` }),
        svg("text", { class: "y", x: left - 8, y: this.y(value) }, label),
      ]),
      xTicks.map(([value, label]) => [
        svg("path", { d: `M${this.x(value)} ${bottom}v5` }),
        svg("text", { class: "x", x: this.x(value), y: bottom + 18 }, label),
      ]),
      svg("path", { d: `M${left} ${bottom}H${right}` }),
    ]);
  }

  path(line, className, lows, highs) {
    const span = [Math.max(0, line.span[0] - 1), Math.min(line.places.length, line.span[1] + 1)];
    const d = tracePath(span, (index) => this.x(line.places[index]), this.y, lows, highs);
    return svg("path", { class: className, stroke: line.color, d });
  }

  /** Every value, faintly, where the line shows means. */
  rawPath(line) {
    const { low, high } = line.series;
    return (line.window > 1 || low !== high) && this.path(line, "raw", low, high);
  }

  linePath(line) {
    return this.path(line, line.validation ? "line validation" : "line", line.values, line.values);
  }

  dots({ span: [from, to], places, values, color, validation }) {
    if (to - from > (this.box.right - this.box.left) / (validation ? 12 : 30)) return null;
    return values.slice(from, to).map((value, offset) =>
      this.dot(places[from + offset], value, color, validation ? 3.5 : 2.5)
    );
  }

  dot(place, value, fill, r) {
    return !Number.isNaN(this.y(value)) &&
      svg("circle", { class: "dot", cx: this.x(place), cy: this.y(value), r, fill });
  }

  /** Marks along the top where a value was not finite. */
  crosses({ span: [from, to], places, series, color }) {
    const columns = new Set();
    for (let index = from; index < to; ++index) {
      if (series.not_finite[index] > 0) columns.add(Math.round(this.x(places[index])));
    }
    const d = [...columns].map((x) => `M${x - 3} 2l6 6m0 -6l-6 6`).join("");
    return d && svg("path", { class: "crosses", stroke: color, d });
  }

  /** Each run's letter, after the end of its line. */
  letters() {
    const ends = new Map();
    for (const { run, span: [from, to], places, values } of this.shown) {
      const last = from + values.slice(from, to).findLastIndex((value) => !Number.isNaN(this.y(value)));
      if (last < from || ends.has(run)) continue;
      ends.set(run, {
        run,
        x: this.x(places[last]) + 13,
        y: clamp(this.y(values[last]), 8, this.box.bottom - 8),
      });
    }
    const placed = [];
    for (const end of [...ends.values()].sort((a, b) => b.y - a.y)) {
      for (const other of placed) if (Math.abs(other.x - end.x) < 16) end.y = Math.min(end.y, other.y - 16);
      placed.push(end);
    }
    const overflow = Math.max(0, ...placed.map((end) => 8 - end.y));
    return placed.map(({ run, x, y }) =>
      svg("g", { class: "letter", transform: `translate(${x} ${y + overflow})` }, [
        svg("rect", { x: -7.5, y: -7.5, width: 15, height: 15, rx: 4, fill: run.color }),
        svg("text", {}, run.letter),
      ])
    );
  }

  /** The point nearest to `place` of each line whose run got that far. */
  pointsAt(place) {
    const slack = Math.abs(this.x.invert(8) - this.x.invert(0));
    return this.shown.filter((line) => place <= line.run[this.view.axis] + slack)
      .map((line) => ({ line, index: nearest(line.places, place) }));
  }

  drawCursor(place) {
    if (!this.overlay) return;
    if (place === null) return this.overlay.replaceChildren();
    const { left, right, top, bottom } = this.box;
    const inside = ({ line, index }) => {
      const [x, y] = [this.x(line.places[index]), this.y(line.values[index])];
      return x >= left - 1 && x <= right + 1 && y >= top && y <= bottom;
    };
    const dragged = this.anchor !== undefined &&
      `M${this.x(this.anchor)} ${top}H${this.x(place)}V${bottom}H${this.x(this.anchor)}Z`;
    replace(this.overlay, [
      dragged && svg("path", { class: "selection", d: dragged }),
      svg("path", { class: "cursor", d: `M${this.x(place)} ${top}V${bottom}` }),
      this.pointsAt(place).filter(inside).map(({ line, index }) =>
        this.dot(line.places[index], line.values[index], line.color, 4.5)
      ),
    ]);
  }

  /** Where a point is, for a heading that lines at the same place share. */
  whereIs({ line: { series, validation }, index }) {
    const [first, last] = [series.first_step[index], series.last_step[index]];
    return [
      validation && this.view.runs.length > 1 && "validation",
      first === last ? `step ${whole(first)}` : `mean of steps ${whole(first)} to ${whole(last)}`,
      this.view.axis === "tokens" && `${count(series.tokens[index], 4)} tokens`,
      this.view.axis === "seconds" && duration(series.seconds[index], 4),
    ].filter(Boolean).join(" · ");
  }

  describe({ line: { series, run, values, color, validation }, index }) {
    const format = (value) => this.kind.format(value, 5) || "not finite";
    const mean = series.mean[index];
    const label = this.view.runs.length > 1
      ? [badge(run), html("span", { class: "name" }, run.name)]
      : [swatch(color), html("span", { class: "name" }, validation ? "Validation" : this.kind.title)];
    const extreme = (end) => `${end} ${format(series[end][index])} at ${whole(series[`${end}_step`][index])}`;
    const bucket = [
      series.low[index] !== series.high[index] && `${extreme("low")} · ${extreme("high")}`,
      mean !== null && series.not_finite[index] > 0 && `${series.not_finite[index]} not finite`,
    ].filter(Boolean).join(" · ");
    const smooth = values[index] !== mean && html("small", {}, `smoothed ${format(values[index])}`);
    return [html("p", {}, label, smooth, html("b", {}, format(mean))), bucket && html("small", {}, bucket)];
  }

  moveCursor(place, clientY) {
    this.place = place;
    this.view.setCursor(place);
    const { left, top } = this.plot.getBoundingClientRect();
    const points = this.pointsAt(place);
    const headings = points.map((point) => this.whereIs(point));
    const content = points.map((point, index) => [
      headings[index] !== headings[index - 1] && html("small", { class: "heading" }, headings[index]),
      this.describe(point),
    ]);
    showTooltip(left + this.x(place), clientY ?? top, content);
  }

  /** A spike is narrower than a pixel, so the cursor jumps to a point whose stroke is close to the pointer. */
  snap(place, y) {
    const reach = this.x.invert(5) - this.x.invert(0);
    let best = { place, distance: 8 };
    for (const { places, series, values } of this.shown) {
      for (let index = lowerBound(places, place - reach); places[index] < place + reach; ++index) {
        const ends = [series.low[index], series.high[index], values[index]].map(this.y);
        const across = Math.abs(this.x(places[index]) - this.x(place));
        const distance = across + Math.abs(y - clamp(y, Math.min(...ends), Math.max(...ends)));
        if (distance < best.distance) best = { place: places[index], distance };
      }
    }
    return best.place;
  }

  placeOf(event) {
    return this.x.invert(
      clamp(event.clientX - this.plot.getBoundingClientRect().left, this.box.left, this.box.right),
    );
  }

  point(event) {
    const y = event.clientY - this.plot.getBoundingClientRect().top;
    this.moveCursor(this.snap(this.placeOf(event), y), event.clientY);
  }

  press(event) {
    if (event.button !== 0) return;
    this.anchor = this.placeOf(event);
    this.plot.setPointerCapture(event.pointerId);
    this.point(event);
  }

  release(event) {
    const ends = [this.anchor, this.placeOf(event)];
    this.anchor = undefined;
    if (!(Math.abs(this.x(ends[0]) - this.x(ends[1])) > 6)) return;
    hideTooltip();
    this.view.zoomTo(ends.sort((a, b) => a - b));
  }

  leave() {
    this.anchor = undefined;
    this.view.setCursor(null);
    hideTooltip();
  }

  key(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || this.shown.length === 0) return;
    const { places, span: [from, to] } = this.shown.reduce((a, b) =>
      b.places.at(-1) > a.places.at(-1) ? b : a
    );
    const now = nearest(places, this.place ?? 0);
    const stride = event.shiftKey ? 1 : Math.ceil((to - from) / 100);
    const index = { ArrowLeft: now - stride, ArrowRight: now + stride, Home: from, End: to - 1 }[event.key] ??
      now;
    const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
    if (!factor && !/^(ArrowLeft|ArrowRight|Home|End|Escape)$/.test(event.key)) return;
    event.preventDefault();
    const place = places[clamp(index, 0, places.length - 1)];
    const [low, high] = this.view.domain();
    const shift = place - clamp(place, low, high);
    if (event.key === "Escape") this.view.change({ zoom: null });
    else if (factor || shift) {
      this.view.zoomTo([low, high].map((end) => place + (end + shift - place) * (factor ?? 1)));
    }
    this.moveCursor(place);
  }
}
