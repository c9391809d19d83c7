// Builds elements. A string always becomes a text node, and the page's policy refuses any markup from a string.

// Named here so that the linter can tell them from a missing import.
export const { document, matchMedia, ResizeObserver } = globalThis;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === undefined) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((entry) => element.style.setProperty(...entry));
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

/** Children may be in nested lists. Those that are false, null or empty are left out. */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function replace(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

/** The nth colour of the palette, which page.css defines. */
export const color = (index) => `var(--color-${index % 8})`;

/** A run's letter on its colour. The letter tells runs apart where colours do not. */
export const badge = (run) => html("span", { class: "badge", style: { background: run.color } }, run.letter);

export const swatch = (fill) => html("span", { class: "swatch", style: { background: fill } });

export const hint = (...text) => html("p", { class: "hint" }, text);

/** A picture of this size in pixels, which screen readers pass over. */
export const drawing = (width, height, ...children) =>
  svg("svg", { width, height, viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" }, children);

export function card(title, extras, ...body) {
  return html("div", { class: "card" }, html("header", {}, html("h3", {}, title), extras), body);
}

export function table(headings, rows) {
  const head = html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading)));
  return html(
    "div",
    { class: "scrolls" },
    html("table", {}, html("thead", {}, head), html("tbody", {}, rows)),
  );
}

export const row = (first, ...cells) =>
  html("tr", {}, html("th", { scope: "row" }, first), cells.map((cell) => html("td", {}, cell)));

/** A bar that is filled to `share`, from 0 to 1. */
export function meter(share) {
  const width = `${100 * Math.min(1, share || 0)}%`;
  return html("span", { class: "meter" }, html("span", { style: { width } }));
}

/** Headline figures, from a list of [name, value, detail]. One without a value is left out. */
export function tiles(figures) {
  const tile = ([name, value, detail]) =>
    html(
      "div",
      {},
      html("dt", {}, name),
      html("dd", {}, value),
      detail && html("dd", { class: "detail" }, detail),
    );
  return html("dl", { class: "tiles" }, figures.filter(([, value]) => value).map(tile));
}

/** Radio buttons for a list of [value, label], of which the first is chosen. */
export function choice(name, options, onChoose) {
  const button = ([value, label], index) =>
    html(
      "label",
      {},
      html("input", { type: "radio", name, checked: index === 0, onchange: () => onChoose(value) }),
      html("span", {}, label),
    );
  return html("div", { class: "choice", role: "radiogroup", "aria-label": name }, options.map(button));
}

export function checkbox(label, checked, onChange) {
  const input = html("input", { type: "checkbox", checked, onchange: () => onChange(input.checked) });
  return html("label", { class: "checkbox" }, input, label);
}

/** Calls `draw` once the element has a width, and whenever that changes. */
export function onWidth(element, draw) {
  let drawn = 0;
  new ResizeObserver(() => {
    if (element.clientWidth > 0 && element.clientWidth !== drawn) draw(drawn = element.clientWidth);
  }).observe(element);
}
