// A cell for each signature and target. A signature wraps before any target is pushed out of view.

const WIDEST_PART = 32;
// With more targets than this, their names stand upright.
const MOST_ROOMY_TARGETS = 12;
// In the URL, the gaps on any target. No target is called this.
const ANY_TARGET = "*";

function coverageCell(members, narrow) {
  if (!members) return h("td", { class: "cell" }, h("span", { class: "gap", title: "No instance" }));
  const { signature, target } = members[0];
  const tones = grouped(members, toneOf);
  const tone = ["failed", "known", "passed", "idle"].find((name) => tones.has(name));
  const passed = tones.get("passed")?.length ?? 0;
  const label = passed === members.length ? number(passed) : `${number(passed)}/${number(members.length)}`;
  const title = byVerdict(members)
    .map(([verdict, some]) => `${number(some.length)} ${verdict}`)
    .join(", ");
  const show = button(label, () => narrow({ signature, target }), { class: tone, title });
  return h("td", { class: "cell" }, show);
}

// Parts of equal widths line up as columns. One that no signature has is left out.
function partsLine(parts, widths, above = []) {
  const nodes = parts.map((part, at) => {
    const node = h("span", { class: part === above[at] && "faint" }, part);
    node.style.minWidth = `${widths[at]}ch`;
    return widths[at] ? node : null;
  });
  return h("div", { class: "parts" }, nodes);
}

function showCoverage(narrow) {
  const view = new View("coverage");
  const targets = sortedNaturally(new Set([...rows.map((row) => row.target), ...data.extras.idle]));
  const lines = [...grouped(rows, (row) => row.signature)]
    .sort((a, b) => compare(a[0], b[0]))
    .map(([signature, members]) => {
      const cells = grouped(members, (row) => row.target);
      const gaps = targets.filter((target) => !cells.get(target)?.some((row) => row.verdict === "passed"));
      return { signature, first: members[0], parts: partsOf(members[0]), cells, gaps };
    });
  const widths = PARTS.map((name, at) => {
    const longest = lines.reduce((most, { parts }) => Math.max(most, parts[at].length), 0);
    return longest && Math.max(name.length, name === "epilogue" ? 0 : Math.min(longest, WIDEST_PART));
  });
  const withGaps = (target) =>
    lines.filter(({ gaps }) => (target === ANY_TARGET ? gaps.length : gaps.includes(target)));

  const body = h("tbody");
  const line = ({ first, parts, cells }, index, page) =>
    h(
      "tr",
      {},
      h(
        "td",
        { class: "signature part" },
        partsLine(parts, widths, page[index - 1]?.parts),
        detailNodes(first),
      ),
      targets.map((target) => coverageCell(cells.get(target), narrow)),
    );
  const { pager, notice } = pagedList(view, {
    size: 30,
    noun: "signature",
    select: () =>
      matching(view.get("gaps") ? withGaps(view.get("gaps")) : lines, view.get("search"), (own) => [
        own.signature,
      ]),
    draw: (page) => body.replaceChildren(...page.map(line)),
  });

  const headers = targets.map((target) => {
    const count = h("small", {}, counted(withGaps(target).length, "gap"));
    const toggle = () => view.change({ gaps: view.get("gaps") === target ? "" : target });
    const node = button([h("span", {}, target), count], toggle, { title: `List the gaps on ${target}` });
    view.onDraw(() => node.setAttribute("aria-pressed", view.get("gaps") === target));
    return h("th", { class: "cell" }, node);
  });
  const choices = [
    ["", "All signatures"],
    [ANY_TARGET, "Gaps on any target"],
    ...targets.map((target) => [target, `Gaps on ${target}`]),
  ];
  const gaps = lines.reduce((sum, own) => sum + own.gaps.length, 0);
  const tally = `there ${gaps === 1 ? "is" : "are"} ${number(gaps)} of ${number(lines.length * targets.length)}`;
  view.section.append(
    h(
      "p",
      { class: "faint" },
      `Instances that passed, of those in this run. A gap is a cell in which none did: ${tally}.`,
    ),
    h("div", { class: "controls" }, searchBox(view), menu(view, "gaps", choices), pager),
    notice,
    sheet([h("th", {}, partsLine(PARTS, widths)), ...headers], body, {
      class: targets.length > MOST_ROOMY_TARGETS ? "matrix crowded" : "matrix",
    }),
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
}
