// profile.json and memory.json, in which any key may be missing.
import { badge, card, choice, color, hint, html, meter, replace, row, table, tiles } from "./dom.js";
import { bytes, count, duration, flopRate, flops, metric, percent, whole } from "./format.js";
import { stackedBars } from "./stacks.js";
import { timelineCard } from "./timeline.js";

const phaseParts = [
  { name: "forward", fill: color(0) },
  { name: "backward", fill: color(1) },
  { name: "recompute", fill: color(4) },
  { name: "update", fill: color(2) },
  { name: "communication", fill: color(3) },
  { name: "idle", fill: "var(--faint)" },
  { name: "other", fill: color(7) },
];
const memoryParts = ["weights", "gradients", "optimizer", "activations", "buffers"]
  .map((name, index) => ({ name, fill: color(index) }));

const objectsOf = (list) => Array.isArray(list) ? list.filter((each) => each instanceof Object) : [];
const rateOf = (part) => part.flops > 0 ? metric(part.flops / part.seconds) : "";
const timeCells = (seconds, total) => [
  duration(seconds),
  Number.isFinite(seconds / total) &&
  [percent(Math.round(1000 * seconds / total) / 1000), meter(seconds / total)],
];

/** A tree in a table. It opens as deep as fits on a screen. */
function layersCard(layers) {
  if (layers.length === 0) return null;
  const depths = layers.map((layer) => layer.depth || 0);
  let levels = 1;
  while (levels < 8 && depths.filter((depth) => depth <= levels + 1).length <= 24) ++levels;
  const open = depths.map((depth) => depth < levels);
  const refresh = () => {
    let closedAt = Infinity;
    rows.forEach((element, index) => {
      element.hidden = depths[index] > closedAt;
      if (!element.hidden) closedAt = open[index] ? Infinity : depths[index];
      element.querySelector("button")?.setAttribute("aria-expanded", open[index]);
    });
  };
  const ancestors = [];
  const rows = layers.map((layer, index) => {
    const path = ancestors[depths[index]] = String(layer.path ?? "");
    const parent = `${ancestors[depths[index] - 1]}.`;
    const name = path.startsWith(parent) ? path.slice(parent.length) : path || "whole model";
    const onclick = () => {
      open[index] = !open[index];
      refresh();
    };
    const attributes = { class: "branch", title: path, style: { "margin-left": `${depths[index]}em` } };
    const label = depths[index + 1] > depths[index]
      ? html("button", { ...attributes, onclick }, name)
      : html("span", attributes, name);
    const work = [count(layer.parameters), metric(layer.macs), metric(layer.flops), rateOf(layer)];
    return row(label, ...work, ...timeCells(layer.seconds, layers[0].seconds));
  });
  refresh();
  return card(
    "Layers",
    null,
    table(["Layer", "Parameters", "MACs", "FLOPs", "FLOP/s", "Time", "Share"], rows),
  );
}

function opsCard(ops) {
  if (ops.length === 0) return null;
  const total = ops.reduce((sum, op) => sum + (op.seconds || 0), 0);
  const rows = ops.sort((a, b) => (b.seconds || 0) - (a.seconds || 0)).map((op) =>
    row(
      String(op.op ?? ""),
      String(op.provider ?? ""),
      whole(op.launches),
      rateOf(op),
      ...timeCells(op.seconds, total),
    )
  );
  return card("Ops", null, table(["Op", "Provider", "Launches", "FLOP/s", "Time", "Share"], rows));
}

function exchangesCard(exchanges) {
  const rows = exchanges.map((each) => {
    const name = [String(each.name ?? ""), each.background && html("small", {}, "in the background")];
    return row(name, String(each.group ?? ""), whole(each.count), bytes(each.bytes), duration(each.seconds));
  });
  return rows.length > 0 &&
    card("Communication", null, table(["Exchange", "Group", "Count", "Bytes", "Time"], rows));
}

/** Ranks with the same figures share a bar. */
function memoryCard(ranks) {
  const groups = new Map();
  ranks.forEach((rank, index) => {
    const values = memoryParts.map((part) => rank[`${part.name}_bytes`]);
    if (!groups.has(values.join())) groups.set(values.join(), { values, members: [] });
    groups.get(values.join()).members.push(rank.rank ?? index);
  });
  const bars = [...groups.values()].map(({ values, members }) => {
    const listed = members.length > 4
      ? `${members[0]} and ${whole(members.length - 1)} more`
      : members.join(", ");
    return { values, label: `${members.length > 1 ? "ranks" : "rank"} ${listed}` };
  });
  return bars.length > 0 && card("Memory", null, stackedBars(memoryParts, bars, bytes));
}

function details(run, phases) {
  const profile = run.profile ?? {};
  return [
    run.profile && tiles([
      ["Profiled step", whole(profile.step)],
      ["Step time", duration(profile.seconds)],
      ["Parameters", count(profile.parameters, 4)],
      ["Work in a step", flops(profile.flops_per_step)],
      ["Speed", flopRate(profile.flops_per_step / profile.seconds)],
      ["MFU", Number.isFinite(profile.mfu) && percent(profile.mfu)],
    ]),
    phases,
    timelineCard(objectsOf(profile.timeline)),
    memoryCard(objectsOf(run.memory?.ranks)),
    html("div", { class: "pair" }, [
      layersCard(objectsOf(profile.layers)),
      opsCard(objectsOf(profile.ops)),
      exchangesCard(objectsOf(profile.exchanges)),
    ]),
  ];
}

export function profileSection(runs) {
  const profiled = runs.filter((run) => run.profile || run.memory);
  if (profiled.length === 0) {
    const setting = html("code", {}, 'profilers = ["flops", "memory"]');
    return hint("No profile. To get one, put ", setting, " under ", html("code", {}, "[run]"), ".");
  }
  const label = (run) => runs.length > 1 ? [badge(run), html("span", { class: "name" }, run.name)] : "step";
  const bars = profiled.filter((run) => run.profile?.phases)
    .map((run) => ({ label: label(run), values: phaseParts.map((part) => run.profile.phases[part.name]) }));
  const phases = bars.length > 0 &&
    card("Where a step's time goes", null, stackedBars(phaseParts, bars, duration));
  if (runs.length === 1) return details(runs[0], phases);
  const shown = html("div", { class: "column" }, details(profiled[0]));
  return [
    phases,
    choice("Profiled run", profiled.map((run) => [run, label(run)]), (run) => replace(shown, details(run))),
    shown,
  ];
}
