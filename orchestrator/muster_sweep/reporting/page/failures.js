// Failures, each with its explanation, its map and the command that reruns it.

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

// `facts` are short texts about the instance.
function card(row, facts) {
  const mapped = row.findings.find((finding) => finding.map);
  const words = h(
    "div",
    {},
    h(
      "h3",
      {},
      badge(row.verdict, toneOf(row)),
      row.numerics ? badge("only imprecise", "known") : null,
      row.carried ? badge("carried", "idle") : null,
      h("span", {}, breakable(row.name)),
    ),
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

function showFailures(cardOf, lead = () => null) {
  const section = byId("failures");
  const failed = rows.filter((row) => toneOf(row) === "failed");
  if (!failed.length) {
    section.hidden = !section.querySelector(".card");
    document.querySelector('nav a[href="#failures"]').hidden = section.hidden;
    return;
  }
  const rank = (row) => (row.numerics ? 2 : row.findings.length ? 0 : 1);
  failed.sort((a, b) => rank(a) - rank(b) || gravityOf(b) - gravityOf(a));
  const imprecise = failed.filter((row) => row.numerics);
  const kinds = byVerdict(failed.filter((row) => !row.numerics));
  if (imprecise.length) kinds.push(["only imprecise", imprecise]);
  const list = h("div");
  const pages = pager(20, "failure", (page) => {
    list.replaceChildren(...page.map(cardOf));
    if (section.getBoundingClientRect().top < 0) section.scrollIntoView();
  });
  const chips = [["all", failed], ...kinds].map(([word, members]) =>
    button(`${word} ${number(members.length)}`, ({ currentTarget }) => {
      for (const chip of chips) chip.setAttribute("aria-pressed", chip === currentTarget);
      pages.show(members);
    }),
  );
  chips[0].click();
  section.prepend(
    h(
      "div",
      { class: "controls sticky" },
      section.querySelector("h2"),
      chips.length > 2 ? chips : null,
      pages.node,
    ),
  );
  filled(section, {}, [lead(failed), list]);
}
