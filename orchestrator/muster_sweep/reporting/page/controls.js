// Search boxes, menus and paged lists. Each shows one choice of a view, and changes it.

const LONGEST_SEARCH = 1000;

// A term ends at anything but a letter or a digit, and at the x of 64x32, but not at a decimal point.
const TERM_START = String.raw`(?:(?<![a-z\d])(?!(?<=\d\.)\d)|(?<=\dx)(?=\d))`;
const TERM_END = String.raw`(?:(?![a-z\d])(?!(?<=\d)\.\d)|(?<=\d)(?=x\d))`;

function termPattern(word) {
  const literal = word.replace(/^\*|\*$/g, "").replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
  const [start, end] = [/^[a-z\d]/i.test(word) ? TERM_START : "", /[a-z\d]$/i.test(word) ? TERM_END : ""];
  return { part: new RegExp(literal, "i"), whole: new RegExp(start + literal + end, "i") };
}

// The items in whose texts every word of a query stands as whole terms. A word that starts with "-" must not.
function matching(items, query, textsOf) {
  const words = query
    .slice(0, LONGEST_SEARCH)
    .split(/\s+/)
    .filter((word) => word && word !== "-")
    .map((word) => ({ wanted: word[0] !== "-", ...termPattern(word.replace(/^-/, "")) }));
  if (!words.length) return items;
  return items.filter((item) => {
    const texts = textsOf(item);
    // Looking for a part of a term is much the faster test, and it rules most texts out.
    return words.every(
      ({ wanted, part, whole }) => texts.some((text) => part.test(text) && whole.test(text)) === wanted,
    );
  });
}

function searchBox(view) {
  const box = h("input", {
    type: "search",
    placeholder: "Search, as in: f16 -relu",
    "aria-label": `Search ${view.section.id}`,
    autocomplete: "off",
    maxlength: LONGEST_SEARCH,
    oninput: () => view.change({ search: box.value }, view.section.id),
    onchange: () => history.replaceState({}, ""),
  });
  view.onDraw(() => box.value === view.get("search") || (box.value = view.get("search")));
  return box;
}

// `options` are pairs of a value and its words. A value that only the URL has is shown too, so that a link
// made for another run never filters unseen.
function menu(view, name, options, { hidden = false } = {}) {
  const known = new Set(options.map(([value]) => value));
  const other = h("option");
  const node = h(
    "select",
    { name, "aria-label": name, autocomplete: "off", onchange: () => view.change({ [name]: node.value }) },
    options.map(([value, words]) => h("option", { value }, words)),
  );
  view.onDraw(() => {
    const value = view.get(name);
    other.value = other.textContent = value;
    if (known.has(value)) other.remove();
    else node.append(other);
    node.value = value;
    node.hidden = hidden && !value;
  });
  return node;
}

// Draws one page of a list at a time, which keeps the document small however long the list is.
// `select` gives the list and `draw` shows a page of it. Items that have a `keyOf` can be opened: `draw` gets
// the function that toggles one, and returns for each item a function that shows it as open or shut.
function pagedList(view, { size, noun, select, draw, keyOf }) {
  let [selectedBy, items, page, openers] = [null, [], null, []];
  const label = h("span", { class: "count", "aria-live": "polite" });
  const notice = h("p", { class: "hint notice", role: "status" });
  const back = button("‹", () => turn(page - 1), { "aria-label": "Previous page" });
  const next = button("›", () => turn(page + 1), { "aria-label": "Next page" });
  const pageInUrl = (to) => (to > 1 ? String(to) : "");

  function turn(to) {
    view.change({ page: pageInUrl(to) });
    if (view.section.getBoundingClientRect().top < 0) view.section.scrollIntoView();
  }

  function toggle(item) {
    const open = new Set(view.all("open"));
    if (!open.delete(keyOf(item))) open.add(keyOf(item));
    view.change({ page: pageInUrl(page), open: [...open] });
  }

  function noticeFor(missing) {
    if (missing) return `The link names ${missing}, which is not in this list.`;
    if (items.length) return "";
    return view.get("search")
      ? "Nothing matches. A word matches whole terms, and *word* matches parts too."
      : "";
  }

  view.onDraw(() => {
    if (selectedBy !== view.choices("page", "open"))
      [selectedBy, items, page] = [view.choices("page", "open"), select(), null];
    const open = new Set(keyOf ? view.all("open") : []);
    const asked = Math.floor(view.get("page")) || 1;
    const isOpen = (item) => open.has(keyOf(item));
    const isOnAsked = open.size && items.slice((asked - 1) * size, asked * size).some(isOpen);
    const first = open.size && !isOnAsked ? items.findIndex(isOpen) : -1;
    const wanted = first < 0 ? asked : Math.floor(first / size) + 1;
    const reached = Math.max(1, Math.min(wanted, Math.ceil(items.length / size)));
    const [start, end] = [(reached - 1) * size, Math.min(reached * size, items.length)];
    const shown = items.slice(start, end);
    if (page !== reached) [page, openers] = [reached, draw(shown, toggle)];
    if (keyOf) shown.forEach((item, index) => openers[index](isOpen(item)));

    const isPaged = items.length > size;
    label.textContent =
      (isPaged ? `${number(start + 1)}–${number(end)} of ` : "") + counted(items.length, noun);
    back.hidden = next.hidden = !isPaged;
    back.disabled = start === 0;
    next.disabled = end === items.length;
    notice.textContent = noticeFor(!isOnAsked && first < 0 && [...open][0]);
  });
  return { pager: h("span", { class: "pager" }, label, back, next), notice };
}
