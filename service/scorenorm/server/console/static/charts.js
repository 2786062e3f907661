// The chart definitions, shared by the console and the command line's report.
import { el } from "scorenorm/dom.js";
import { percent, threshold } from "scorenorm/numbers.js";
import { DECISIONS, sideOf } from "scorenorm/words.js";

// Okabe and Ito's colours, each with its own dash or symbol, so that colour is never the only cue.
const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#333333", "#b87f00"];
const DASHES = ["solid", "dash", "dot", "dashdot", "longdash"];
const GREY = "#9aa5b1";
const ANIMALS = [
  ["goats", COLOURS[1], "triangle-down"],
  ["lambs", COLOURS[0], "triangle-right"],
  ["worms", COLOURS[4], "x"],
  ["chameleons", COLOURS[3], "square"],
  ["phantoms", COLOURS[5], "diamond"],
  ["doves", COLOURS[2], "cross"],
  ["sheep", GREY, "circle"],
];
const DECISION_STYLES = {
  accept: [COLOURS[0], ""],
  reject: [COLOURS[1], "/"],
  step_up: [COLOURS[5], "."],
  not_enrolled: [GREY, "-"],
  out_of_range: [COLOURS[3], "x"],
  broken_profile: [COLOURS[2], "+"],
  locked: [COLOURS[4], "|"],
};
const DAY = 86_400_000;
const DET_TICKS = [0.00001, 0.0001, 0.001, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99];

// Plotly reads tags and entities in its text.
const inert = (text) => text.replace(/[&<>]/g, (character) => `&#${character.charCodeAt(0)};`);
const axis = (text, more) => ({
  title: { text, standoff: 8 },
  automargin: true,
  fixedrange: true,
  zeroline: false,
  gridcolor: "#e8ebef",
  ...more,
});
const line = (name, at, more) => ({
  name,
  mode: "lines",
  line: { color: COLOURS[at], dash: DASHES[at], width: 2 },
  ...more,
});

// Abramowitz and Stegun's 26.2.23, ample for placing a point.
function probit(rate) {
  const t = Math.sqrt(-2 * Math.log(Math.min(rate, 1 - rate)));
  const z =
    t - (2.515517 + 0.802853 * t + 0.010328 * t * t) / (1 + 1.432788 * t + 0.189269 * t * t + 0.001308 * t ** 3);
  return rate < 0.5 ? -z : z;
}

function chart(description, traces, layout, onPick) {
  const node = el("div", { class: "chart", role: "img", "aria-label": description });
  const whole = {
    font: { family: "system-ui, sans-serif", size: 12, color: "#1c2530" },
    margin: { l: 50, r: 16, t: 10, b: 40 },
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom" },
    showlegend: true,
    hovermode: "closest",
    // Or a swipe on the chart would not scroll the page.
    dragmode: false,
    ...layout,
  };
  // Plotly needs the element's size, so drawing waits until it is on the page.
  const watcher = new ResizeObserver(async () => {
    if (!node.isConnected) return (watcher.disconnect(), Plotly.purge(node));
    if (node.data) return Plotly.Plots.resize(node).catch(() => {});
    await Plotly.newPlot(node, traces, whole, { displayModeBar: false, showTips: false });
    if (onPick) node.on?.("plotly_click", (event) => onPick(event.points[0].customdata));
  });
  watcher.observe(node);
  return node;
}

// `curves` maps a name to DET points, and `marks` a name to one point.
export function detChart(curves, marks = {}) {
  const plottable = (point) => [point.fmr, point.fnmr].every((rate) => rate > 0 && rate < 1);
  const placed = (points) => ({
    x: points.map((point) => probit(point.fmr)),
    y: points.map((point) => probit(point.fnmr)),
    text: points.map((point) => `${percent(point.fmr)} false matches, ${percent(point.fnmr)} false rejects`),
    hoverinfo: "text+name",
  });
  const lines = Object.entries(curves).map(([name, points], at) => line(name, at, placed(points.filter(plottable))));
  const dots = Object.entries(marks).map(([name, point], at) => ({
    name,
    mode: "markers",
    marker: { size: 11, color: "#1c2530", symbol: at ? "diamond-open" : "circle" },
    ...placed([point].filter(plottable)),
  }));
  const ticks = { tickvals: DET_TICKS.map(probit), ticktext: DET_TICKS.map(percent) };
  return chart("Detection error trade-off: false rejects against false matches", [...lines, ...dots], {
    xaxis: axis("False match rate", ticks),
    yaxis: axis("False reject rate", ticks),
  });
}

export function epcChart(curves) {
  const traces = Object.entries(curves).map(([name, points], at) =>
    line(name, at, { x: points.map((point) => point.alpha), y: points.map((point) => point.hter) }),
  );
  return chart("Expected performance curve: errors with thresholds chosen beforehand", traces, {
    xaxis: axis("Weight on false matches"),
    yaxis: axis("Half total error rate", { tickformat: ".3~%", rangemode: "tozero" }),
  });
}

// `curves` maps a name to the shares of users at each of the rates `frr`.
export function frrChart(frr, curves, goal) {
  const traces = Object.entries(curves).map(([name, y], at) => line(name, at, { x: frr, y }));
  const reach = frr[traces[0].y.findIndex((share) => share >= 0.99)];
  if (goal) {
    traces.push({
      name: "Target",
      mode: "markers",
      marker: { size: 11, color: "#1c2530" },
      x: [goal.max_frr],
      y: [goal.share],
    });
  }
  return chart("Share of users rejected at most so often", traces, {
    xaxis: axis("A user's false reject rate", {
      tickformat: ".3~%",
      range: [0, Math.max(reach, 2 * (goal?.max_frr ?? 0.05))],
    }),
    yaxis: axis("Users at or below it", { tickformat: ".3~%" }),
  });
}

export function zooChart(points, direction, onPick) {
  const animalOf = (point) => ANIMALS.find(([animal]) => point.animals.includes(animal))[0];
  const traces = ANIMALS.map(([animal, color, symbol]) => {
    const herd = points.filter((point) => animalOf(point) === animal);
    return {
      name: animal,
      mode: "markers",
      marker: { color, symbol, size: animal === "sheep" ? 5 : 8, opacity: 0.8 },
      x: herd.map((point) => point.x),
      y: herd.map((point) => point.y),
      text: herd.map((point) => `${inert(point.user_id)}<br>${point.animals.join(", ")}`),
      customdata: herd.map((point) => point.user_id),
      hoverinfo: "text",
    };
  });
  const layout = {
    xaxis: axis(`Typical genuine score (${direction} is better)`),
    yaxis: axis(`Typical impostor score (${direction} is worse)`),
  };
  return chart("Zoo plot of users' mean scores", traces.filter((trace) => trace.x.length).reverse(), layout, onPick);
}

export function scoresChart(histogram, direction, limit) {
  const x = histogram.edges.slice(1).map((edge, at) => (edge + histogram.edges[at]) / 2);
  const traces = ["genuine", "impostor"].flatMap((label, at) => [
    {
      name: `Their ${label}`,
      type: "bar",
      x,
      y: histogram[label],
      opacity: 0.55,
      marker: { color: COLOURS[at], pattern: { shape: at ? "/" : "" } },
    },
    line(`Everyone's ${label}`, at, { x, y: histogram[`population_${label}`] }),
  ]);
  if (limit != null) {
    const top = Math.max(...traces.flatMap((trace) => trace.y));
    traces.push({
      name: `Accepted ${sideOf(direction)} ${threshold(limit, direction)}`,
      mode: "lines",
      line: { color: "#1c2530", width: 2 },
      x: [limit, limit],
      y: [0, top],
    });
  }
  return chart("This user's scores against the population's", traces, {
    barmode: "overlay",
    bargap: 0.05,
    xaxis: axis(`Score (${direction} is a better match)`),
    yaxis: axis("Share of scores", { tickformat: ".3~%" }),
  });
}

// `rows` has one for each day and policy.
export function trafficChart(rows) {
  const days = [...new Set(rows.map((row) => row.day))];
  const total = (day, decision) => rows.reduce((sum, row) => sum + (row.day === day ? row[decision] : 0), 0);
  const traces = Object.entries(DECISION_STYLES).map(([decision, [color, shape]]) => ({
    name: DECISIONS[decision],
    type: "bar",
    width: 0.8 * DAY,
    x: days,
    y: days.map((day) => total(day, decision)),
    marker: { color, pattern: { shape, fillmode: "overlay" } },
  }));
  const today = Math.floor(Date.now() / DAY) * DAY;
  const first = Math.min(Date.parse(days[0]), today - 6 * DAY);
  const range = [first - DAY / 2, today + DAY / 2].map((time) => new Date(time).toISOString());
  const node = chart(
    "Attempts by day and decision",
    traces.filter((trace) => trace.y.some(Boolean)),
    {
      barmode: "stack",
      xaxis: axis("", { type: "date", tickformat: "%e %b", range, dtick: DAY * Math.ceil((today - first) / DAY / 6) }),
      yaxis: axis("Attempts", { tickformat: ",d" }),
    },
  );
  node.classList.add("low");
  return node;
}
