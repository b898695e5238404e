"use strict";
// Draws the schedule and the memory over one window of time. Text is only ever set as text.

const element = (id) => document.getElementById(id);
const { length, works, lanes, kernels } = JSON.parse(element("data").textContent);
for (const lane of lanes) {
  lane.spans = lane.spans.map(([start, end, work, stage, microBatch, calls]) => (
    { start, end, work, stage, microBatch, calls }
  ));
}
const fullest = Math.max(1, ...lanes.map((lane) => lane.peak));
const AXIS = 20, GAP = 4, SHORTEST_WINDOW = Math.min(length, 1000);
const view = { from: 0, to: length, pointed: null };

const clamp = (x, low, high) => Math.min(Math.max(x, low), high);

function amount(value, units, digits = 3) {
  const power = clamp(Math.floor(Math.log10(value || 1) / 3), 0, units.length - 1);
  return `${+(value / 1000 ** power).toPrecision(digits)} ${units[power]}`;
}
const time = (nanoseconds, digits) => amount(nanoseconds, ["ns", "µs", "ms", "s"], digits);
const bytes = (count) => amount(count, ["B", "kB", "MB", "GB", "TB"], 4);

/** The index of the last item that starts at `moment` or before, or -1. */
function lastBefore(items, moment, startOf = (item) => item[0]) {
  let low = 0, high = items.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (startOf(items[middle]) <= moment) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

/** Lanes under an axis of time. A subclass paints a lane, and describes a moment of one. */
class Chart {
  constructor(id, laneHeight) {
    this.canvas = element(id);
    this.pen = this.canvas.getContext("2d");
    this.laneHeight = laneHeight;
    this.canvas.style.height = `${AXIS + lanes.length * (laneHeight + GAP)}px`;
  }

  x(moment) {
    return this.left + ((moment - view.from) / (view.to - view.from)) * this.span;
  }

  momentAt(x) {
    return view.from + ((x - this.left) / this.span) * (view.to - view.from);
  }

  draw() {
    const { canvas, pen, laneHeight } = this;
    const style = getComputedStyle(canvas), ratio = devicePixelRatio, colors = {};
    this.color = (name) => (colors[name] ??= style.getPropertyValue(`--${name}`));
    canvas.width = Math.round(canvas.clientWidth * ratio);
    canvas.height = Math.round(canvas.clientHeight * ratio);
    pen.scale(ratio, ratio);
    pen.font = `12px ${style.fontFamily}`;
    pen.textBaseline = "middle";
    const isNarrow = canvas.clientWidth < 600;
    const names = lanes.map(({ name }) => (isNarrow ? name.replace(", replica ", " r") : name));
    const widths = [...names, "999.9 MB"].map((name) => pen.measureText(name).width);
    this.left = Math.ceil(Math.max(...widths)) + 8;
    this.span = Math.max(1, canvas.clientWidth - this.left);
    this.drawAxis();
    lanes.forEach((lane, i) => {
      const top = AXIS + i * (laneHeight + GAP), middle = top + laneHeight / 2;
      const hasCaption = laneHeight >= 30;
      pen.textAlign = "left";
      pen.fillStyle = this.color("ink");
      pen.fillText(names[i], 0, middle - (hasCaption ? 7 : 0));
      pen.fillStyle = this.color("faint");
      if (hasCaption) pen.fillText(this.caption(lane), 0, middle + 8, this.left - 4);
      pen.save();
      pen.translate(0, top);
      pen.beginPath();
      pen.rect(this.left, 0, this.span, laneHeight);
      pen.clip();
      this.paint(lane);
      pen.restore();
    });
  }

  drawAxis() {
    const { pen } = this;
    const least = ((view.to - view.from) * 90) / this.span;
    const decade = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].find((n) => n * decade >= least) * decade;
    for (let tick = Math.ceil(view.from / step); tick * step <= view.to; tick++) {
      const x = Math.round(this.x(tick * step)), label = tick ? time(tick * step, 10) : "0";
      pen.fillStyle = this.color("line");
      pen.fillRect(x, 3, 1, this.canvas.clientHeight - 3 - GAP);
      pen.fillStyle = this.color("faint");
      if (x + 4 + pen.measureText(label).width < this.left + this.span) pen.fillText(label, x + 4, 9);
    }
  }
}

class Schedule extends Chart {
  caption(lane) {
    return `stage ${lane.stages.join(", ")}`;
  }

  paint(lane) {
    const { pen, laneHeight } = this;
    pen.fillStyle = this.color("bubble");
    pen.fillRect(this.left, 0, this.span, laneHeight);
    pen.textAlign = "center";
    const followed = view.pointed?.microBatch ?? null;
    for (const span of lane.spans) {
      if (span.end < view.from || span.start > view.to) continue;
      const width = this.x(span.end) - this.x(span.start);
      const isFollowed = followed !== null && span.microBatch === followed;
      const showsKernels = span.calls.length && width > Math.max(240, 2 * span.calls.length);
      const height = showsKernels ? Math.round(laneHeight / 2) : laneHeight;
      const name = span.microBatch === null ? [] : [span.microBatch];
      const labels = [[works[span.work], ...name].join(" "), `${name[0] ?? span.work}`];
      pen.globalAlpha = followed === null || isFollowed ? 1 : 0.4;
      this.box(span.start, span.end, 0, height, span.work, labels, isFollowed ? 2 : 0.3);
      pen.globalAlpha *= 0.85;
      for (const [start, end, kernel] of showsKernels ? span.calls : []) {
        const [ops] = kernels[kernel];
        this.box(start, end, height + 1, laneHeight - height, span.work, [ops, ops.split(" ")[0]], 0.3);
      }
    }
  }

  /** Fill a box, with the first of the labels that fits. */
  box(start, end, top, height, color, labels, leastWidth) {
    const { pen } = this;
    const left = Math.max(this.x(start), this.left - 2);
    const width = Math.min(this.x(end), this.left + this.span + 2) - left;
    if (width < 0) return;
    pen.fillStyle = this.color(color);
    pen.fillRect(left, top, Math.max(width > 4 ? width - 1 : width, leastWidth), height);
    const label = width > 9 && labels.find((text) => pen.measureText(text).width < width - 4);
    pen.fillStyle = "#fff";
    if (label && height >= 11) pen.fillText(label, left + (width - 1) / 2, top + height / 2 + 0.5);
  }

  spanAt(lane, moment) {
    const span = lane.spans[lastBefore(lane.spans, moment, ({ start }) => start)];
    return span && moment <= span.end ? span : null;
  }

  describe(lane, moment) {
    const span = this.spanAt(lane, moment);
    if (!span) {
      const i = lastBefore(lane.spans, moment, ({ start }) => start);
      const idle = (lane.spans[i + 1]?.start ?? length) - (lane.spans[i]?.end ?? 0);
      return [`bubble: ${time(idle)}`, lane.name];
    }
    const which = span.microBatch === null ? "" : ` of micro-batch ${span.microBatch}`;
    const lines = [
      `${works[span.work]}${which}: ${time(span.end - span.start)}`,
      `${lane.name}, stage ${span.stage}`,
    ];
    const [start, end, kernel] = span.calls[lastBefore(span.calls, moment)] ?? [];
    if (!(moment <= end)) return lines;
    const [ops, source, description] = kernels[kernel];
    return [...lines, "", `${ops}: ${time(end - start)}`, `${source} · ${description}`];
  }
}

class Memory extends Chart {
  caption(lane) {
    return bytes(lane.peak);
  }

  /** Each column of pixels shows its fullest moment, so that no peak is lost. */
  paint(lane) {
    const { pen, laneHeight } = this, { levels, lasting } = lane;
    const scale = laneHeight / fullest;
    let i = Math.max(0, lastBefore(levels, view.from));
    for (let x = this.left; x < this.left + this.span; x++) {
      let top = levels[i];
      for (const until = this.momentAt(x + 1); levels[i + 1]?.[0] < until; i++) {
        if (levels[i + 1][1] + levels[i + 1][2] > top[1] + top[2]) top = levels[i + 1];
      }
      const stack = { temporary: lasting + top[1] + top[2], flight: lasting + top[1], lasting };
      for (const [color, count] of Object.entries(stack)) {
        const height = Math.round(count * scale);
        pen.fillStyle = this.color(color);
        pen.fillRect(x, laneHeight - height, 1.5, height);
      }
    }
    pen.fillStyle = this.color("line");
    pen.fillRect(this.left, laneHeight - 1, this.span, 1);
  }

  describe(lane, moment) {
    const [, inFlight, temporaries] = lane.levels[Math.max(0, lastBefore(lane.levels, moment))];
    return [
      `${lane.name}: ${bytes(lane.lasting + inFlight + temporaries)}`,
      `${bytes(temporaries)} temporaries`,
      `${bytes(inFlight)} results in flight`,
      `${bytes(lane.lasting)} state and gradient sums`,
    ];
  }
}

const schedule = new Schedule("schedule", Math.round(clamp(180 / lanes.length, 26, 52)));
const memory = new Memory("memory", Math.round(clamp(220 / lanes.length, 32, 90)));

function draw() {
  schedule.draw();
  memory.draw();
  element("out").disabled = element("all").disabled = view.to - view.from >= length;
}

function show(from, wanted) {
  const width = clamp(wanted, SHORTEST_WINDOW, length);
  view.from = clamp(from, 0, length - width);
  view.to = view.from + width;
  draw();
}

function zoom(factor, centre = (view.from + view.to) / 2) {
  const old = view.to - view.from, width = clamp(old * factor, SHORTEST_WINDOW, length);
  show(centre - ((centre - view.from) * width) / old, width);
}

const pan = (share) => show(view.from + share * (view.to - view.from), view.to - view.from);

function point(chart, event) {
  const tip = element("tip"), moment = chart.momentAt(event.offsetX);
  const lane = lanes[Math.floor((event.offsetY - AXIS) / (chart.laneHeight + GAP))];
  tip.hidden = !lane || event.offsetX < chart.left || event.type === "pointerleave";
  const pointed = !tip.hidden && chart === schedule ? schedule.spanAt(lane, moment) : null;
  if (pointed !== view.pointed) {
    view.pointed = pointed;
    schedule.draw();
  }
  if (tip.hidden) return;
  tip.textContent = chart.describe(lane, moment).join("\n");
  const room = document.documentElement.clientWidth - tip.offsetWidth - 4;
  const below = event.clientY + 18, fits = below + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 12, room))}px`;
  tip.style.top = `${fits ? below : event.clientY - tip.offsetHeight - 10}px`;
}

for (const chart of [schedule, memory]) {
  const on = (type, listener) => chart.canvas.addEventListener(type, listener, { passive: false });
  let lastX = 0;
  on("pointerdown", (event) => {
    lastX = event.clientX;
    chart.canvas.setPointerCapture(event.pointerId);
    point(chart, event);
  });
  on("pointermove", (event) => {
    if (event.buttons === 1) pan((lastX - event.clientX) / chart.span);
    lastX = event.clientX;
    point(chart, event);
  });
  on("pointerleave", (event) => event.pointerType === "touch" || point(chart, event));
  on("dblclick", (event) => {
    const span = view.pointed, margin = span ? (span.end - span.start) / 20 : 0;
    if (span) show(span.start - margin, 22 * margin);
    else zoom(0.25, chart.momentAt(event.offsetX));
    point(chart, event);
  });
  on("wheel", (event) => {
    if (event.ctrlKey || event.metaKey) {
      zoom(Math.exp(clamp(event.deltaY, -40, 40) / 100), chart.momentAt(event.offsetX));
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / chart.span);
    else return;
    event.preventDefault();
  });
  on("keydown", (event) => {
    const actions = {
      ArrowLeft: () => pan(-0.2),
      ArrowRight: () => pan(0.2),
      "+": () => zoom(0.5),
      "-": () => zoom(2),
    };
    if (!event.ctrlKey && !event.metaKey && !event.altKey) actions[event.key]?.();
  });
}
element("in").addEventListener("click", () => zoom(0.5));
element("out").addEventListener("click", () => zoom(2));
element("all").addEventListener("click", () => show(0, length));
addEventListener("scroll", () => (element("tip").hidden = true));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
new ResizeObserver(draw).observe(schedule.canvas);
draw();
