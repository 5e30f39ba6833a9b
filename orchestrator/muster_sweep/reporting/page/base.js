// The page's data, and the few controls that every section uses. Text only ever enters as text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const rows = data.rows.map((cells) => {
  const row = {};
  data.columns.forEach((key, index) => {
    const cell = cells[index];
    row[key] = typeof cell === "number" && cell < 0 ? data.texts[~cell] : cell;
  });
  return row;
});
data.rows = null;

const verdicts = new Map(
  data.verdicts.map(({ name, failed }, gravity) => {
    const tone = failed ? "failed" : name === "passed" || name === "known" ? name : "idle";
    return [name, { gravity, tone }];
  }),
);
const toneOf = (row) => verdicts.get(row.verdict).tone;
const gravityOf = (row) => verdicts.get(row.verdict).gravity;
const byId = (id) => document.getElementById(id);
const number = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const compare = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

function filled(node, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(key, value);
  }
  for (const child of children.flat()) if (child != null && child !== false) node.append(child);
  return node;
}
const h = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const button = (label, onclick, attributes = {}) =>
  h("button", { type: "button", onclick, ...attributes }, label);
const badge = (word, tone) => h("span", { class: `badge ${tone}` }, word);
const breakable = (name) => name.split(/(?<=_)/).flatMap((word) => [word, h("wbr")]);
const key = (tone, words) => h("span", { class: "key" }, h("i", { class: tone }), words);

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const name = keyOf(item);
    if (groups.has(name)) groups.get(name).push(item);
    else groups.set(name, [item]);
  }
  return groups;
}

const byVerdict = (items) =>
  [...grouped(items, (row) => row.verdict)].sort((a, b) => gravityOf(b[1][0]) - gravityOf(a[1][0]));

// A test that every word of a query occurs in one of an item's texts. A word that starts with "-" must not.
function matcher(query) {
  const words = query
    .split(/\s+/)
    .filter((word) => word && word !== "-")
    .map((word) => ({
      wanted: word[0] !== "-",
      pattern: new RegExp(word.replace(/^-/, "").replace(/[.*+?^${}()|[\]\\]/g, "\\$&"), "i"),
    }));
  return (texts) => words.every(({ wanted, pattern }) => texts.some((text) => pattern.test(text)) === wanted);
}

// Draws one page of a list at a time, which keeps the document small however long the list is.
function pager(size, noun, draw) {
  let items = [];
  let start = 0;
  const label = h("span", { class: "count", "aria-live": "polite" });
  const back = button("‹", () => turn(start - size), { "aria-label": "Previous page" });
  const next = button("›", () => turn(start + size), { "aria-label": "Next page" });
  function turn(to) {
    start = to;
    const end = Math.min(start + size, items.length);
    const isPaged = items.length > size;
    label.textContent =
      (isPaged ? `${number(start + 1)}–${number(end)} of ` : "") + counted(items.length, noun);
    back.hidden = next.hidden = !isPaged;
    back.disabled = start === 0;
    next.disabled = end === items.length;
    draw(items.slice(start, end));
  }
  const show = (chosen) => {
    items = chosen;
    turn(0);
  };
  return { node: h("span", { class: "pager" }, label, back, next), show };
}

byId("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme
    ? style.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});

for (const [verdict, members] of byVerdict(rows)) {
  const part = h("span", { class: toneOf(members[0]), title: `${number(members.length)} ${verdict}` });
  part.style.flexGrow = members.length;
  byId("bar").append(part);
}
