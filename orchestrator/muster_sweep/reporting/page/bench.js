// A bench run's page: failures, the best instance beside the baseline on each problem, and every timing.

const MOST_TICKS = 200;
const threeDigits = new Intl.NumberFormat("en-US", {
  minimumSignificantDigits: 3,
  maximumSignificantDigits: 3,
});
const rate = (value) =>
  value == null ? "" : value >= 100 ? number(Math.round(value)) : threeDigits.format(value);
const baselineName = (row) => (row.pack === "cublas" ? "cuBLAS" : row.pack);

// All times on a page have one unit.
const [PER_SECOND, TIME_UNIT] = rows.some((row) => row.seconds && row.seconds < 1e-3)
  ? [1e6, "µs"]
  : [1e3, "ms"];
const isDropped = (row) => Boolean(row.seconds && !row.is_final);
const figure = (row, text) => (text && isDropped(row) ? `≈${text}` : text);
const time = (row) => figure(row, rate(row.seconds && row.seconds * PER_SECOND));
const duration = (row) => (row.seconds ? `${time(row)} ${TIME_UNIT}` : "");

// A ranking has its finalists by time, and then by time those that were dropped early.
const rankings = [...grouped(rows, (row) => row.ranking).values()].map((entries) => {
  const timed = entries.filter((row) => row.seconds);
  const [best, ...others] = timed.filter((row) => row.role !== "baseline");
  const baseline = timed.find((row) => row.role !== "candidate");
  for (const row of timed) row.speedup = baseline && baseline.seconds / row.seconds;
  if (best) best.isBest = true;
  const { device, signature, problem, scalars, is_noisy } = entries[0];
  const slower = others.filter((row) => row.seconds >= best.seconds);
  const seemsFaster = others.find((row) => row.seconds < best.seconds);
  return { device, signature, problem, scalars, is_noisy, best, baseline, slower, seemsFaster };
});

const problemOf = ({ problem, scalars }) => [
  ...breakable(problem, /(?<=\+)/),
  " ",
  h("span", { class: "faint" }, scalars),
];
const splitOf = (row) => (row.split_k > 1 ? `split_k=${row.split_k}` : "");
const marksOf = (row) =>
  [
    row.isBest && ["best", "best"],
    row.isBest && row.is_noisy && ["too noisy to rank", "known"],
    row.role !== "candidate" && ["baseline", "idle"],
    isDropped(row) && ["dropped early", "idle"],
  ].filter(Boolean);

const timings = {
  keyOf: (row) =>
    [`${row.pack}/${row.name}`, row.problem, row.scalars, splitOf(row)].filter(Boolean).join(" "),
  factsOf: (row) => [row.pack, row.device, row.signature, splitOf(row), duration(row)],
  searched: (row) => [
    ...[row.name, row.signature, row.problem, row.scalars, splitOf(row), row.verdict, row.pack, row.reason],
    ...marksOf(row).map(([word]) => word),
  ],
};

function rateBars({ best, baseline, slower }, unit, top) {
  const at = (row) => `${(88 * row[unit]) / top}%`;
  const bar = (row, tone, y) => [
    svg(
      "rect",
      { class: tone, y, width: at(row), height: 12, rx: 2 },
      svg("title", {}, `${row.name}: ${duration(row)}`),
    ),
    svg("text", { x: at(row), dx: 6, y: y + 10 }, rate(row[unit])),
  ];
  const others = slower
    .slice(0, MOST_TICKS)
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

function bestCell({ best, is_noisy, seemsFaster }) {
  if (!best) return "none was timed";
  const doubt =
    seemsFaster &&
    `It took ${duration(best)} in the final rounds. ${seemsFaster.name} ${splitOf(seemsFaster)} shows ` +
      `${duration(seemsFaster)}, but was dropped early, so its time is only a rough one.`;
  return [
    ...breakable(best.name),
    h("span", { class: "faint" }, ` ${splitOf(best)} `),
    is_noisy ? badge("too noisy to rank", "known") : null,
    doubt && h("p", { class: "aside" }, doubt),
  ];
}

// `shown` are those of the group's rankings that are on this page. The scale and the mean are of them all.
function plot(group, shown, unit, narrow) {
  const { signature, device } = group[0];
  const top =
    group.reduce((most, own) => Math.max(most, own.best?.[unit] ?? 0, own.baseline?.[unit] ?? 0), 0) || 1;
  const baseline = group.find((own) => own.baseline)?.baseline;
  const ratios = group.map((own) => own.best?.speedup).filter(Boolean);
  const mean = Math.exp(ratios.reduce((sum, ratio) => sum + Math.log(ratio), 0) / ratios.length);
  const line = (own) =>
    clickableRow(
      () => narrow({ device, signature, problem: own.problem, scalars: own.scalars }),
      [
        h("td", { class: "part problem" }, problemOf(own)),
        h("td", { class: "bars" }, rateBars(own, unit, top)),
        baseline && h("td", { class: "against" }, own.best?.speedup && ratioBar(own.best.speedup)),
        h("td", { class: "name" }, bestCell(own)),
      ],
    );
  const titles = [
    "Problem",
    unit === "gbps" ? "GB/s" : "TFLOP/s",
    baseline && `Against ${baselineName(baseline)}`,
    "Best instance",
  ];
  const headers = titles.filter(Boolean).map((title) => h("th", {}, title));
  const summary = ratios.length ? `; ${mean.toFixed(2)}× ${baselineName(baseline)} as a geometric mean` : "";
  return h(
    "div",
    { class: "plot" },
    h(
      "div",
      { class: "controls" },
      h("h3", {}, signature),
      h("span", { class: "faint" }, `on ${device}${summary}`),
    ),
    sheet(headers, h("tbody", {}, shown.map(line))),
  );
}

function showPlots(narrow) {
  const view = new View("speed");
  const groupOf = (own) => `${own.device} ${own.signature}`;
  const groups = grouped(rankings, groupOf);
  const units = new Map([
    ["", "Unit: by operation"],
    ["tflops", "TFLOP/s"],
    ["gbps", "GB/s"],
  ]);
  const unitOf = ({ signature }) =>
    (units.has(view.get("unit")) && view.get("unit")) || (signature.startsWith("gemm ") ? "tflops" : "gbps");
  const list = h("div");
  const { pager } = pagedList(view, {
    size: 60,
    noun: "ranking",
    select: () => [...groups.values()].flat(),
    draw: (page) =>
      list.replaceChildren(
        ...[...grouped(page, groupOf)].map(([name, shown]) =>
          plot(groups.get(name), shown, unitOf(shown[0]), narrow),
        ),
      ),
  });
  const baseline = rankings.find((own) => own.baseline)?.baseline;
  const legend = h(
    "span",
    { class: "legend" },
    key("best", "the best instance, with a tick for each slower one"),
    baseline && key("baseline", baselineName(baseline)),
  );
  view.section.append(h("div", { class: "controls" }, menu(view, "unit", [...units]), legend, pager), list);
}

const rateColumn = (title, key) => ({
  title,
  key,
  kind: "number",
  cell: (row) => figure(row, rate(row[key])),
});

showFailures(timings);
const narrow = showTable(timings, {
  noun: "timing",
  facets: ["verdict", "problem", "signature", "pack", "device"],
  pins: ["scalars"],
  columns: [
    nameColumn,
    { ...verdictColumn, cell: (row) => [...badgesOf(row), ...marksOf(row).map((mark) => badge(...mark))] },
    signatureColumn,
    { title: "Problem", key: "problem", kind: "part problem", cell: problemOf },
    { title: "split_k", key: "split_k", kind: "number" },
    { title: `Median, ${TIME_UNIT}`, key: "seconds", kind: "number", cell: time },
    {
      title: "Spread",
      key: "spread",
      kind: "number",
      cell: (row) => (row.spread == null ? "" : `${(100 * row.spread).toFixed(1)}%`),
    },
    rateColumn("TFLOP/s", "tflops"),
    rateColumn("GB/s", "gbps"),
    {
      title: "× baseline",
      key: "speedup",
      kind: "number",
      cell: (row) => figure(row, row.speedup?.toFixed(2)),
    },
  ],
});
showPlots(narrow);
followAddress();
