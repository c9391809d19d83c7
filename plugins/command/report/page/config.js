// The resolved configs: where they differ, then what they share.
import { badge, card, hint, html, row, table } from "./dom.js";
import { number } from "./format.js";

function spell(value) {
  if (Array.isArray(value)) return `[${value.map(spell).join(", ")}]`;
  if (value instanceof Object) {
    const entries = Object.entries(value);
    if (entries.length === 1 && entries[0][0] === "type") return spell(value.type);
    return `{ ${entries.map(([key, each]) => `${key} = ${spell(each)}`).join(", ")} }`;
  }
  if (typeof value === "string") return `"${value}"`;
  return typeof value === "number" && !Number.isInteger(value) ? number(value, 15) : String(value);
}

/** [dotted key, value as TOML has it] for each value. */
function flatten(section, prefix = "") {
  return Object.entries(section).flatMap(([key, value]) =>
    value instanceof Object && !Array.isArray(value)
      ? flatten(value, `${prefix}${key}.`)
      : [[prefix + key, spell(value)]]
  );
}

function keyRow(key, label, ...cells) {
  const element = row(label, ...cells);
  element.dataset.key = key;
  return element;
}

/** Values that are not the first run's stand out. */
function differencesCard(runs, configs, keys) {
  const rows = keys.map((key) => {
    const cell = (config) =>
      html(config.get(key) === configs[0].get(key) ? "span" : "mark", {}, config.get(key) ?? "not set");
    return keyRow(key, key, ...configs.map(cell));
  });
  const element = card(
    "Where the runs differ",
    null,
    table(["Key", ...runs.map((run) => [badge(run), run.name])], rows),
  );
  element.classList.add("differences");
  return element;
}

function sectionCards(config, keys) {
  const sections = new Map();
  for (const key of keys) {
    const [section] = key.split(".");
    if (!sections.has(section)) sections.set(section, []);
    sections.get(section).push(keyRow(key, key.slice(section.length + 1), config.get(key)));
  }
  return [...sections].map(([section, rows]) =>
    card(`[${section}]`, null, html("table", {}, html("tbody", {}, rows)))
  );
}

function filter(root, text) {
  for (const element of root.querySelectorAll("[data-key]")) {
    element.hidden = !`${element.dataset.key} ${element.textContent}`.toLowerCase().includes(
      text.trim().toLowerCase(),
    );
  }
  for (const element of root.querySelectorAll(".card")) {
    element.hidden = !element.querySelector("[data-key]:not([hidden])");
  }
}

export function configSection(allRuns) {
  const runs = allRuns.filter((run) => run.config);
  const missing = allRuns.filter((run) => !run.config)
    .map((run) => hint(`${run.name} has no run_config.json.`));
  if (runs.length === 0) return missing;
  const configs = runs.map((run) => new Map(flatten(run.config)));
  const keys = [...new Set(configs.flatMap((config) => [...config.keys()]))];
  const isShared = (key) => configs.every((config) => config.get(key) === configs[0].get(key));
  const differing = keys.filter((key) => !isShared(key));
  const root = html("div", { class: "config column" }, [
    differing.length > 0 && differencesCard(runs, configs, differing),
    runs.length > 1 && hint("The same in all:"),
    html("div", { class: "sections" }, sectionCards(configs[0], keys.filter(isShared))),
  ]);
  const prompt = "Filter keys and values";
  const oninput = (event) => filter(root, event.target.value);
  return [
    missing,
    html("input", { type: "search", placeholder: prompt, "aria-label": prompt, oninput }),
    root,
  ];
}
