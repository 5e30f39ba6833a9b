// The page's data, and the ways of making its nodes. Text only ever enters as text nodes.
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
const breakable = (text, places = /(?<=_)/) => text.split(places).flatMap((word) => [word, h("wbr")]);
const key = (tone, words) => h("span", { class: "key" }, h("i", { class: tone }), words);
const sheet = (headers, body, attributes = {}) =>
  h("div", { class: "sheet" }, h("table", attributes, h("thead", {}, h("tr", {}, headers)), body));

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

// Sorting by this puts 64x64 before 128x64.
const naturalOrder = (text) =>
  text.replace(/\d+/g, (digits) => String.fromCharCode(48 + digits.length) + digits);
const sortedNaturally = (texts) => [...texts].sort((a, b) => compare(naturalOrder(a), naturalOrder(b)));

// A row's `parts` has a line for each of these, and then a line for each further key of its signature.
const PARTS = ["op", "a", "b", "ds", "out", "acc", "epilogue"];
const partsOf = (row) => row.parts.split("\n").slice(0, PARTS.length);
const detailsOf = (row) => row.parts.split("\n").slice(PARTS.length);
const detailNodes = (row) => detailsOf(row).map((detail) => h("div", { class: "detail" }, detail));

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
