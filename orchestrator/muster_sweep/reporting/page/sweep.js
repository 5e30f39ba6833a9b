// A sweep's page: failures, coverage by signature and target, and every instance.

const instances = {
  keyOf: (row) => `${row.pack}/${row.name}`,
  factsOf: (row) => [
    row.failed ? `${number(row.failed)} of ${counted(row.cases, "case")} failed` : counted(row.cases, "case"),
    row.pack,
    row.device ? `${row.target} on ${row.device}` : row.target,
    row.signature,
    row.tile && `tile ${row.tile}`,
    row.stages && counted(row.stages, "stage"),
    row.largest && `up to ${row.largest}`,
  ],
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
};

// What every failing instance has and most passing ones lack often points at the faulty code.
function commonGround(failed) {
  const passed = rows.filter((row) => row.verdict === "passed");
  if (failed.length < 3 || passed.length < 3) return null;
  const split = new Map(
    [...grouped(rows, (row) => row.parts).keys()].map((text) => [text, text.split("\n")]),
  );
  const traits = [
    ...["pack", "target", "tile", "stages", "split"].map((name) => [name, (row) => row[name]]),
    ...PARTS.map((name, index) => [name, (row) => split.get(row.parts)[index]]),
    ...detailsOf(failed[0]).map((detail) => {
      const [name, value] = detail.split(/: (.*)/);
      return [name, (row) => split.get(row.parts).includes(detail) && value];
    }),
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

showFailures(instances, commonGround);
const narrow = showTable(instances, {
  noun: "instance",
  facets: ["verdict", "target", "pack"],
  pins: ["signature"],
  columns: [
    nameColumn,
    { ...verdictColumn, cell: badgesOf },
    { title: "Target", key: "target" },
    signatureColumn,
    { title: "Tile", key: "tile", kind: "part" },
    { title: "Cases", key: "cases", kind: "number", cell: (row) => number(row.cases) },
    { title: "Failed", key: "failed", kind: "number", cell: (row) => (row.failed ? number(row.failed) : "") },
  ],
});
showCoverage(narrow);
followAddress();
