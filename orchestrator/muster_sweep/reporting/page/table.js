// A table of every row, which can be searched, narrowed and sorted. A row opens into its card and contract.

function clickableRow(onclick, cells) {
  const onkeydown = (event) => event.key === "Enter" && onclick();
  return h("tr", { class: "row", tabindex: 0, onclick, onkeydown }, cells);
}

// Empty cells come last in both directions.
function sortedBy({ key, rank = (row) => row[key] }, sign) {
  const orders = new Map();
  const orderOf = (text) => orders.get(text) ?? orders.set(text, naturalOrder(text)).get(text);
  const ranks = rows.map(rank).map((own) => (typeof own === "string" ? orderOf(own) || null : own));
  return [...rows.keys()]
    .sort((a, b) => (ranks[a] == null) - (ranks[b] == null) || sign * compare(ranks[a], ranks[b]))
    .map((index) => rows[index]);
}

// A column has a `title`, a row's `key`, and may have a `kind` (its class), `cell` and `rank`. Each of `facets`
// gets a menu, and `pins` are further keys by which other sections narrow the table. Returns how they do so.
function showTable({ factsOf, keyOf, searched }, { noun, columns, facets, pins }) {
  const view = new View("instances");
  const filters = [...facets, ...pins];
  const body = h("tbody");

  function append(row, toggle) {
    const cells = columns.map(({ key, kind, cell }) => h("td", { class: kind }, cell ? cell(row) : row[key]));
    const node = clickableRow(() => toggle(row), cells);
    const whole = () => filled(card(row, factsOf(row), linkTo(view, keyOf(row))), {}, [contractOf(row)]);
    let opened = null;
    body.append(node);
    return (isOpen) => {
      node.classList.toggle("open", isOpen);
      if (!isOpen) opened = opened?.remove();
      else if (!opened)
        node.after((opened = h("tr", { class: "opened" }, h("td", { colspan: columns.length }, whole()))));
    };
  }

  let [sortedAs, order] = ["", rows];
  function select() {
    if (sortedAs !== view.get("sort")) {
      sortedAs = view.get("sort");
      const column = columns.find(({ key }) => key === sortedAs.replace(/^-/, ""));
      order = column ? sortedBy(column, sortedAs[0] === "-" ? -1 : 1) : rows;
    }
    const wanted = filters.map((name) => [name, view.get(name)]).filter(([, value]) => value);
    const narrowed = order.filter((row) => wanted.every(([name, value]) => row[name] === value));
    return matching(narrowed, view.get("search"), searched);
  }

  const { pager, notice } = pagedList(view, {
    size: 50,
    noun,
    keyOf,
    select,
    draw(page, toggle) {
      body.replaceChildren();
      return page.map((row) => append(row, toggle));
    },
  });
  const menus = facets.map((name) => {
    const values = sortedNaturally(new Set(rows.map((row) => row[name])));
    const options = [["", `Any ${name}`], ...values.map((value) => [value, value])];
    return menu(view, name, options, { hidden: values.length < 2 });
  });
  const chips = pins.map((name) => {
    const chip = button("", () => view.change({ [name]: "" }), { "aria-pressed": true, class: "pin" });
    view.onDraw(() => Object.assign(chip, { hidden: !view.get(name), textContent: `${view.get(name)} ✕` }));
    return chip;
  });
  const headers = columns.map(({ title, key, kind }) => {
    const sort = () => view.change({ sort: view.get("sort") === key ? `-${key}` : key });
    const header = h("th", { class: kind }, button(title, sort));
    view.onDraw(() => {
      const sort = view.get("sort");
      header.ariaSort = sort === key ? "ascending" : sort === `-${key}` ? "descending" : null;
    });
    return header;
  });
  view.section.append(
    h("div", { class: "controls" }, searchBox(view), menus, chips, pager),
    notice,
    sheet(headers, body),
  );
  return (values) => {
    view.change({ ...Object.fromEntries(["search", ...filters].map((name) => [name, ""])), ...values });
    view.section.scrollIntoView();
  };
}

const nameColumn = { title: "Name", key: "name", kind: "name", cell: (row) => breakable(row.name) };
const verdictColumn = { title: "Verdict", key: "verdict", kind: "verdict", rank: (row) => -gravityOf(row) };
const signatureColumn = {
  title: "Signature",
  key: "signature",
  kind: "part faint signature",
  cell: (row) => [partsOf(row).filter(Boolean).join(" "), ...detailNodes(row)],
};
