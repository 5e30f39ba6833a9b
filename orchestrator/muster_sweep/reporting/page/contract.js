// An instance's whole contract, in a pack's own keys.

// A number stays as it was written, since JavaScript would round a large one.
async function recordOf(row) {
  const { size, blocks } = data.contracts;
  const bytes = Uint8Array.from(atob(blocks[Math.floor(row.contract / size)]), (byte) => byte.charCodeAt(0));
  const inflated = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const line = (await new Response(inflated).text()).split("\n")[row.contract % size];
  return JSON.parse(line, (_, value, context) => (typeof value === "number" && context?.source) || value);
}

const printable = (value) =>
  String(value).replace(
    /[\p{Cc}\p{Cs}\p{Bidi_Control}\u2028\u2029]/gu,
    (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
const isNested = (value) => value !== null && typeof value === "object";
const isEmpty = (value) => value === null || (isNested(value) && !Object.keys(value).length);
const pairsOf = (mapping) => Object.entries(mapping).filter(([, value]) => !isEmpty(value));

function flowText(value) {
  if (Array.isArray(value)) return `[${value.map(flowText).join(", ")}]`;
  if (!isNested(value)) return printable(value);
  const pairs = Object.entries(value).map(([name, own]) => `${printable(name)}: ${flowText(own)}`);
  return `{${pairs.join(", ")}}`;
}

// Steps and mappings of mappings get lines of their own, and the pairs of a plain mapping run on.
function valueNodes(value) {
  if (Array.isArray(value) && value.every((item) => isNested(item) && !Array.isArray(item)))
    return value.map((step) => keyList(pairsOf(step), { class: "step" }));
  if (!isNested(value) || Array.isArray(value)) return flowText(value);
  if (Object.values(value).some((own) => isNested(own) && !Array.isArray(own)))
    return keyList(pairsOf(value));
  return pairsOf(value).flatMap(([name, own]) => [
    h("span", {}, h("span", { class: "faint" }, `${printable(name)}: `), flowText(own)),
    " ",
  ]);
}

function keyList(pairs, attributes = {}) {
  const nodes = pairs.flatMap(([name, value]) => [
    h("dt", {}, printable(name)),
    h("dd", {}, valueNodes(value)),
  ]);
  return h("dl", attributes, nodes);
}

// Empty keys are left out, as `muster show` leaves them. But `out: null` is something that a pack states.
function contractOf(row) {
  const node = h("div", { class: "contract" }, h("h4", {}, "Contract"));
  recordOf(row).then((record) => node.append(keyList(pairsOf({ ...record, out: record.out ?? "null" }))));
  return node;
}
