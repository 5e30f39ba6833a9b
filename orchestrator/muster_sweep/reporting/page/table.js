// A table of every row, which can be searched, narrowed and sorted. A row opens into its card.

// A column has a `title`, a row's `key`, and may have a `kind` (its class), `cell` and `rank`.
function showTable(section, { noun, columns, facets, searched, cardOf }) {
  let order = rows;
  let pinned = {};
  const body = h("tbody");
  const pages = pager(50, noun, (page) => body.replaceChildren(...page.map(line)));
  const search = h("input", {
    type: "search",
    placeholder: "Search: words, or -word",
    "aria-label": "Search",
    oninput: refresh,
  });
  const pin = button("", () => narrow({}), { hidden: "", "aria-pressed": true, class: "pin" });
  const menus = facets.map((name) => {
    const values = [...new Set(rows.map((row) => row[name]))].sort();
    const options = values.map((value) => h("option", { value }, value));
    const any = h("option", { value: "" }, `Any ${name}`);
    return h(
      "select",
      { name, "aria-label": name, hidden: values.length < 2 && "", onchange: refresh },
      any,
      options,
    );
  });

  function line(row) {
    let opened = null;
    const toggle = () => {
      if (opened) opened = opened.remove();
      else
        node.after(
          (opened = h("tr", { class: "opened" }, h("td", { colspan: columns.length }, cardOf(row)))),
        );
    };
    const onkeydown = (event) => event.key === "Enter" && toggle();
    const cells = columns.map(({ key, kind, cell }) => h("td", { class: kind }, cell ? cell(row) : row[key]));
    const node = h("tr", { class: "row", tabindex: 0, onclick: toggle, onkeydown }, cells);
    return node;
  }

  function refresh() {
    const chosen = menus.filter((menu) => menu.value).map((menu) => [menu.name, menu.value]);
    const wanted = [...Object.entries(pinned), ...chosen];
    const matches = matcher(search.value);
    pages.show(
      order.filter((row) => wanted.every(([name, value]) => row[name] === value) && matches(searched(row))),
    );
  }

  function narrow(values) {
    pinned = values;
    search.value = "";
    for (const menu of menus) menu.value = "";
    pin.hidden = !Object.keys(values).length;
    pin.textContent = `${Object.values(values).join(" · ")} ✕`;
    refresh();
    section.scrollIntoView();
  }

  const headers = columns.map(({ title, key, kind, rank = (row) => row[key] }) => {
    const sort = () => {
      const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      for (const other of headers) other.removeAttribute("aria-sort");
      header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      order = order.toSorted((a, b) => {
        const [left, right] = [rank(a), rank(b)];
        return (left == null) - (right == null) || sign * compare(left, right);
      });
      refresh();
    };
    const header = h("th", { class: kind }, button(title, sort));
    return header;
  });
  section.append(
    h("div", { class: "controls" }, search, menus, pin, pages.node),
    h("div", { class: "sheet" }, h("table", {}, h("thead", {}, h("tr", {}, headers)), body)),
  );
  refresh();
  return narrow;
}

const nameColumn = { title: "Name", key: "name", kind: "name", cell: (row) => breakable(row.name) };

const verdictColumn = {
  title: "Verdict",
  key: "verdict",
  rank: (row) => -gravityOf(row),
  cell: (row) => [badge(row.verdict, toneOf(row)), row.carried ? badge("carried", "idle") : null],
};
