// Reads the data that report.cpp put into the page, and lays the page out.
import { configSection } from "./config.js";
import { curvesSection } from "./curves.js";
import { color, document, hint, html, matchMedia } from "./dom.js";
import { profileSection } from "./profile.js";
import { readSeries } from "./series.js";
import { describeRun, summary } from "./summary.js";
import { hideTooltip, tooltip } from "./tooltip.js";

function readRun(written, index) {
  return {
    ...written,
    curves: new Map(written.curves.map(([name, series]) => [name, readSeries(series)])),
    color: color(index),
    letter: index < 26 ? String.fromCharCode(65 + index) : String(index + 1),
    shown: true,
  };
}

function themeButton() {
  const { classList } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const button = html("button", { onclick: () => apply(!classList.contains("dark")) });
  const apply = (dark) => button.textContent = classList.toggle("dark", dark) ? "Light" : "Dark";
  system.addEventListener("change", () => apply(system.matches));
  apply(system.matches);
  return button;
}

function layOut({ written, runs: writtenRuns }) {
  const runs = writtenRuns.map(readRun);
  const title = runs.length <= 3 ? runs.map((run) => run.name).join(" vs ") : `${runs.length} runs`;
  const date = new Date(written * 1000).toLocaleString(undefined, {
    dateStyle: "medium",
    timeStyle: "short",
  });
  const sections = [["Training", curvesSection], ["Profile", profileSection], ["Config", configSection]];
  const links = sections.map(([name]) => html("a", { href: `#${name.toLowerCase()}` }, name));
  document.title = `${title} · m3d report`;
  document.body.append(
    html("header", {}, [
      html("div", {}, [
        hint(`m3d report · ${date}`),
        html("h1", {}, title),
        runs.length === 1 && html("p", { class: "subtitle" }, describeRun(runs[0])),
      ]),
      html("nav", {}, links, themeButton()),
    ]),
    html("main", { class: "column" }, [
      summary(runs),
      sections.map(([name, build]) =>
        html("section", { id: name.toLowerCase(), class: "column" }, html("h2", {}, name), build(runs))
      ),
    ]),
    tooltip,
  );
  document.addEventListener("wheel", hideTooltip, { passive: true });
}

layOut(JSON.parse(document.getElementById("data").textContent));
