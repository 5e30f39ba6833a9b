// A sweep's page: failures, coverage by signature and target, and every instance.

const PARTS = ["op", "a", "b", "ds", "out", "acc", "epilogue"];
const signatures = grouped(rows, (row) => row.signature);

function partsOf(signature) {
  const found = signature.match(/^(.*?) a=(\S+)(?: b=(\S+))?(.*?) out=(\S+) acc=(\S+) epilogue=(.*)$/s);
  return found
    .slice(1)
    .map((part = "", index) => (PARTS[index] === "ds" ? part.replace(/ d\d+=/g, " ").trim() : part));
}
const parts = new Map([...signatures.keys()].map((signature) => [signature, partsOf(signature)]));

const instanceCard = (row) =>
  card(row, [
    row.failed ? `${number(row.failed)} of ${counted(row.cases, "case")} failed` : counted(row.cases, "case"),
    row.pack,
    row.device ? `${row.target} on ${row.device}` : row.target,
    row.signature,
    row.tile && `tile ${row.tile}`,
    row.stages && counted(row.stages, "stage"),
    row.largest && `up to ${row.largest}`,
  ]);

// What every failing instance has and most passing ones lack often points at the faulty code.
function commonGround(failed) {
  const passed = rows.filter((row) => row.verdict === "passed");
  if (failed.length < 3 || passed.length < 3) return null;
  const traits = [
    ...["pack", "target", "tile", "stages", "split"].map((name) => [name, (row) => row[name]]),
    ...PARTS.map((name, index) => [name, (row) => parts.get(row.signature)[index]]),
  ];
  const shared = traits
    .map(([name, of]) => ({ name, value: of(failed[0]), isIn: (row) => of(row) === of(failed[0]) }))
    .filter(
      ({ value, isIn }) => value && failed.every(isIn) && 2 * passed.filter(isIn).length < passed.length,
    );
  if (!shared.length) return null;
  const alike = passed.filter((row) => shared.every(({ isIn }) => isIn(row))).length;
  const listed = shared.flatMap(({ name, value }, index) => [
    index ? ", " : "",
    h("code", {}, `${name}: ${value}`),
  ]);
  const rest = `${alike ? number(alike) : "none"} ${alike > 1 ? "match" : "matches"}`;
  return h(
    "p",
    { class: "hint" },
    "Every failure has ",
    listed,
    `. Of the ${number(passed.length)} that passed, ${rest}.`,
  );
}

function showCoverage(section, narrow) {
  const stated = new Set(rows.map((row) => row.target));
  const targets = [...new Set([...stated, ...data.extras.idle])];
  targets.sort(new Intl.Collator("en", { numeric: true }).compare);
  const lines = [...signatures]
    .sort((a, b) => compare(a[0], b[0]))
    .map(([signature, members]) => {
      const cells = grouped(members, (row) => row.target);
      const isCovered = (target) => cells.get(target)?.some((row) => row.verdict === "passed");
      return { signature, cells, gaps: targets.filter((target) => !isCovered(target)).length };
    });

  function cell({ signature, cells }, target) {
    const members = cells.get(target);
    if (!members) return h("td", { class: "cell" }, h("span", { class: "gap", title: "No instance" }));
    const tones = grouped(members, toneOf);
    const tone = ["failed", "known", "passed", "idle"].find((name) => tones.has(name));
    const passed = tones.get("passed")?.length ?? 0;
    const label = passed === members.length ? number(passed) : `${number(passed)}/${number(members.length)}`;
    const title = byVerdict(members)
      .map(([verdict, some]) => `${number(some.length)} ${verdict}`)
      .join(", ");
    return h(
      "td",
      { class: "cell" },
      button(label, () => narrow({ signature, target }), { class: tone, title }),
    );
  }

  function line(own, index, page) {
    const above = index ? parts.get(page[index - 1].signature) : [];
    const words = parts
      .get(own.signature)
      .map((part, at) => h("td", { class: part === above[at] ? "part faint" : "part" }, part));
    return h(
      "tr",
      {},
      words,
      targets.map((target) => cell(own, target)),
    );
  }

  const body = h("tbody");
  const pages = pager(30, "signature", (page) => body.replaceChildren(...page.map(line)));
  const refresh = () => {
    const matches = matcher(search.value);
    pages.show(lines.filter(({ signature, gaps }) => (gaps || !onlyGaps.checked) && matches([signature])));
  };
  const search = h("input", {
    type: "search",
    placeholder: "Search signatures",
    "aria-label": "Search signatures",
    oninput: refresh,
  });
  const onlyGaps = h("input", { type: "checkbox", onchange: refresh });
  const gaps = lines.reduce((sum, own) => sum + own.gaps, 0);
  const head = h(
    "tr",
    {},
    PARTS.map((name) => h("th", {}, name)),
    targets.map((name) => h("th", { class: "cell" }, name)),
  );
  section.append(
    h(
      "p",
      { class: "faint" },
      `Instances that passed, of those in this run. A gap is a cell in which none did: there ${gaps === 1 ? "is" : "are"} ${number(gaps)} of ${number(lines.length * targets.length)}.`,
    ),
    h("div", { class: "controls" }, search, h("label", {}, onlyGaps, "Only with gaps"), pages.node),
    h("div", { class: "sheet" }, h("table", { class: "matrix" }, h("thead", {}, head), body)),
    h(
      "p",
      { class: "legend" },
      key("passed", "passed"),
      key("failed", "some failed"),
      key("known", "a known failure"),
      key("idle", "none ran"),
      key("gap", "no instance"),
    ),
  );
  refresh();
}

showFailures(instanceCard, commonGround);
const narrow = showTable(byId("instances"), {
  noun: "instance",
  facets: ["verdict", "target", "pack"],
  searched: (row) => [
    row.name,
    row.signature,
    row.verdict,
    row.target,
    row.pack,
    row.tile,
    row.reason,
    row.carried ? "carried" : "",
    row.numerics && `imprecise ${row.numerics}`,
  ],
  cardOf: instanceCard,
  columns: [
    nameColumn,
    verdictColumn,
    { title: "Target", key: "target" },
    {
      title: "Signature",
      key: "signature",
      kind: "part faint",
      cell: (row) => parts.get(row.signature).filter(Boolean).join(" "),
    },
    { title: "Tile", key: "tile", kind: "part" },
    { title: "Cases", key: "cases", kind: "number", cell: (row) => number(row.cases) },
    { title: "Failed", key: "failed", kind: "number", cell: (row) => (row.failed ? number(row.failed) : "") },
  ],
});
showCoverage(byId("coverage"), narrow);
