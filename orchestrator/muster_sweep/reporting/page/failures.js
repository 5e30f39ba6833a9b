// Failures, each with its explanation, its map and the command that reruns it.

const badgesOf = (row) => [
  badge(row.verdict, toneOf(row)),
  row.numerics ? badge("only imprecise", "known") : null,
  row.carried ? badge("carried", "idle") : null,
];
const linkTo = (view, key) => h("a", { href: view.link("open", key), class: "link" }, "Link");

function command(line) {
  const code = h("code", {}, line);
  const copy = button("Copy", async () => {
    getSelection().selectAllChildren(code);
    await navigator.clipboard?.writeText(line);
    copy.textContent = navigator.clipboard ? "Copied" : "Selected";
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  });
  return h("div", { class: "command" }, code, copy);
}

// `facts` are short texts about the instance. The heading ends with `actions`.
function card(row, facts, actions) {
  const mapped = row.findings.find((finding) => finding.map);
  const words = h(
    "div",
    {},
    h("div", { class: "heading" }, h("h3", {}, badgesOf(row), h("span", {}, breakable(row.name))), actions),
    h(
      "p",
      { class: "facts" },
      facts.filter(Boolean).map((fact) => h("span", {}, fact)),
    ),
    row.numerics ? [h("h4", {}, data.extras.imprecise), command(row.numerics)] : null,
    row.findings.flatMap(({ title, message, repro }) => [
      h("h4", {}, title),
      h("pre", {}, message),
      repro ? command(repro) : null,
    ]),
    row.reason ? h("pre", {}, row.reason) : null,
  );
  return h(
    "article",
    { class: `card ${toneOf(row)}` },
    words,
    mapped && mapFigure(mapped.map, mapped.mapped),
  );
}

function showFailures({ factsOf, keyOf, searched }, lead = () => null) {
  const failed = rows.filter((row) => toneOf(row) === "failed");
  if (!failed.length) {
    byId("failures").hidden = !document.querySelector("#failures .card");
    document.querySelector('nav a[data-section="failures"]').hidden = byId("failures").hidden;
    return;
  }
  const view = new View("failures");
  const rank = (row) => (row.numerics ? 2 : row.findings.length ? 0 : 1);
  failed.sort((a, b) => rank(a) - rank(b) || gravityOf(b) - gravityOf(a));
  const kinds = new Map([["", failed], ...byVerdict(failed.filter((row) => !row.numerics))]);
  const imprecise = failed.filter((row) => row.numerics);
  if (imprecise.length) kinds.set("imprecise", imprecise);
  const chosenKind = () => (kinds.has(view.get("kind")) ? view.get("kind") : "");
  const chips = [...kinds].map(([kind, members]) => {
    const words = kind === "imprecise" ? "only imprecise" : kind || "all";
    const chip = button(`${words} ${number(members.length)}`, () => view.change({ kind }));
    view.onDraw(() => chip.setAttribute("aria-pressed", kind === chosenKind()));
    return chip;
  });

  const list = h("div");
  function append(row, toggle) {
    const opener = button("Contract", () => toggle(row));
    const node = card(row, factsOf(row), [opener, linkTo(view, keyOf(row))]);
    let contract = null;
    list.append(node);
    return (isOpen) => {
      opener.setAttribute("aria-expanded", isOpen);
      node.classList.toggle("open", isOpen);
      if (isOpen) node.append((contract ??= contractOf(row)));
      else contract?.remove();
    };
  }
  const textsOf = (row) => [
    ...searched(row),
    ...row.findings.flatMap(({ title, message }) => [title, message]),
  ];
  const { pager, notice } = pagedList(view, {
    size: 20,
    noun: "failure",
    keyOf,
    select: () => matching(kinds.get(chosenKind()), view.get("search"), textsOf),
    draw(page, toggle) {
      list.replaceChildren();
      return page.map((row) => append(row, toggle));
    },
  });
  const title = view.section.querySelector("h2");
  const search = searchBox(view);
  view.section.prepend(
    h("div", { class: "controls sticky" }, title, search, chips.length > 2 && chips, pager),
  );
  filled(view.section, {}, [lead(failed), notice, list]);
}
