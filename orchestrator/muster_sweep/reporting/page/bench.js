// A bench run's page: failures, the best instance beside the baseline on each problem, and every timing.

const MOST_TICKS = 200;
const rate = (value) =>
  value == null ? "" : value >= 100 ? number(Math.round(value)) : value.toPrecision(3);
const baselineName = (row) => (row.pack === "cublas" ? "cuBLAS" : row.pack);

function duration(seconds) {
  if (seconds == null) return "";
  return seconds < 0.01 ? `${rate(seconds * 1e6)} µs` : `${rate(seconds * 1e3)} ms`;
}

// Entries are sorted from the fastest to the slowest.
const rankings = [...grouped(rows, (row) => row.ranking).values()].map((entries) => {
  const timed = entries.filter((row) => row.seconds);
  const candidates = timed.filter((row) => row.role !== "baseline");
  const baseline = timed.find((row) => row.role !== "candidate");
  for (const row of timed) row.speedup = baseline && baseline.seconds / row.seconds;
  const { device, signature, problem } = entries[0];
  return { device, signature, problem, candidates, best: candidates[0], baseline };
});

const entryCard = (row) =>
  card(row, [
    row.pack,
    row.device,
    row.signature,
    row.split_k > 1 && `split_k ${row.split_k}`,
    duration(row.seconds),
  ]);

function rateBars({ best, baseline, candidates }, unit, top) {
  const at = (row) => `${(88 * row[unit]) / top}%`;
  const bar = (row, tone, y) => [
    svg(
      "rect",
      { class: tone, y, width: at(row), height: 12, rx: 2 },
      svg("title", {}, `${row.name}: ${duration(row.seconds)}`),
    ),
    svg("text", { x: at(row), dx: 6, y: y + 10 }, rate(row[unit])),
  ];
  const others = candidates
    .slice(1, MOST_TICKS)
    .map((row) =>
      svg(
        "rect",
        { class: "tick", x: at(row), y: 7, width: 1.5, height: 5 },
        svg("title", {}, `${row.name}: ${rate(row[unit])}`),
      ),
    );
  return svg(
    "svg",
    { width: "100%", height: baseline ? 27 : 12, role: "img" },
    best && bar(best, "best", 0),
    others,
    baseline && bar(baseline, "baseline", 15),
  );
}

// The axis is logarithmic, and runs from half the baseline's speed to twice that speed.
function ratioBar(ratio) {
  const reach = 50 * Math.max(-1, Math.min(1, Math.log2(ratio)));
  return svg(
    "svg",
    { width: 150, height: 27, role: "img" },
    svg("rect", {
      class: ratio < 1 ? "known" : "passed",
      x: 55 + Math.min(reach, 0),
      y: 7,
      width: Math.abs(reach),
      height: 12,
    }),
    svg("rect", { class: "baseline", x: 54.5, width: 1, height: 27 }),
    svg("text", { class: "ratio", x: 150, y: 18, "text-anchor": "end" }, `${ratio.toFixed(2)}×`),
  );
}

function plot(group, unit, narrow) {
  const { signature, device } = group[0];
  const top =
    group.reduce((most, own) => Math.max(most, own.best?.[unit] ?? 0, own.baseline?.[unit] ?? 0), 0) || 1;
  const baseline = group.find((own) => own.baseline)?.baseline;
  const ratios = group.map((own) => own.best?.speedup).filter(Boolean);
  const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
  const line = (own) =>
    h(
      "tr",
      { class: "row", onclick: () => narrow({ device, signature, problem: own.problem }) },
      h("td", { class: "part" }, own.problem),
      h("td", { class: "bars" }, rateBars(own, unit, top)),
      baseline && h("td", {}, own.best?.speedup && ratioBar(own.best.speedup)),
      h(
        "td",
        { class: "name" },
        breakable(own.best?.name ?? "none was timed"),
        own.best?.split_k > 1 && h("span", { class: "faint" }, ` split_k ${own.best.split_k}`),
      ),
    );
  const titles = [
    "Problem",
    unit === "gbps" ? "GB/s" : "TFLOP/s",
    baseline && `Against ${baselineName(baseline)}`,
    "Best instance",
  ];
  const body = h("tbody");
  const pages = pager(40, "problem", (page) => body.replaceChildren(...page.map(line)));
  pages.show(group);
  const summary = ratios.length ? `; ${mean.toFixed(2)}× ${baselineName(baseline)} as a geometric mean` : "";
  return h(
    "div",
    { class: "plot" },
    h(
      "div",
      { class: "controls" },
      h("h3", {}, signature),
      h("span", { class: "faint" }, `on ${device}${summary}`),
      pages.node,
    ),
    h(
      "div",
      { class: "sheet" },
      h(
        "table",
        {},
        h(
          "thead",
          {},
          h(
            "tr",
            {},
            titles.filter(Boolean).map((title) => h("th", {}, title)),
          ),
        ),
        body,
      ),
    ),
  );
}

function showPlots(section, narrow) {
  const groups = [...grouped(rankings, (own) => `${own.device} ${own.signature}`).values()];
  const list = h("div");
  const unitOf = (group) => unit.value || (group[0].signature.startsWith("gemm ") ? "tflops" : "gbps");
  const pages = pager(8, "signature", (page) =>
    list.replaceChildren(...page.map((group) => plot(group, unitOf(group), narrow))),
  );
  const choices = [
    ["", "Unit: by operation"],
    ["tflops", "TFLOP/s"],
    ["gbps", "GB/s"],
  ].map(([value, words]) => h("option", { value }, words));
  const unit = h("select", { "aria-label": "Unit", onchange: () => pages.show(groups) }, choices);
  const baseline = rankings.find((own) => own.baseline)?.baseline;
  const legend = h(
    "span",
    { class: "legend" },
    key("best", "the best instance, with a tick for each slower one"),
    baseline && key("baseline", baselineName(baseline)),
  );
  section.append(h("div", { class: "controls" }, unit, legend, pages.node), list);
  pages.show(groups);
}

showFailures(entryCard);
const narrow = showTable(byId("instances"), {
  noun: "timing",
  facets: ["verdict", "problem", "signature", "pack", "device"],
  searched: (row) => [row.name, row.signature, row.problem, row.verdict, row.pack, row.reason],
  cardOf: entryCard,
  columns: [
    nameColumn,
    {
      ...verdictColumn,
      cell: (row) => [
        badge(row.verdict, toneOf(row)),
        row.role !== "candidate"
          ? badge("baseline", "idle")
          : row.seconds && !row.is_final
            ? badge("dropped early", "idle")
            : null,
      ],
    },
    { title: "Problem", key: "problem", kind: "part", rank: (row) => row.ranking },
    { title: "split_k", key: "split_k", kind: "number" },
    { title: "Median", key: "seconds", kind: "number", cell: (row) => duration(row.seconds) },
    {
      title: "Spread",
      key: "spread",
      kind: "number",
      cell: (row) => (row.spread == null ? "" : `${(100 * row.spread).toFixed(1)}%`),
    },
    { title: "TFLOP/s", key: "tflops", kind: "number", cell: (row) => rate(row.tflops) },
    { title: "GB/s", key: "gbps", kind: "number", cell: (row) => rate(row.gbps) },
    { title: "× baseline", key: "speedup", kind: "number", cell: (row) => row.speedup?.toFixed(2) },
  ],
});
showPlots(byId("plots"), narrow);
