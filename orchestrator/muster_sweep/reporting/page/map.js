// Where in the output a failure lies, under the instance's tile grid.

const MAP = { size: 192, least: 56, left: 40, top: 18, margin: 24, thinnest: 2, densest: 5, labelRoom: 30 };

// An axis runs to the end of its last tile, so that the overhang of a partial tile shows.
function mapAxis(edges, tile) {
  const size = edges.at(-1);
  const tiled = tile ? Math.ceil(size / tile) * tile : size;
  return { edges, size, tile, extent: tiled <= 3 * size ? tiled : size };
}

// The tile boundaries to draw: all of them, or every second, fourth, … where they would run together.
function gridLines({ tile, extent, scale }, room) {
  let step = tile || extent;
  while (step * scale < room) step *= 2;
  return Array.from({ length: Math.floor(extent / step) + 1 }, (_, index) => index * step);
}

function mapLabels(axis, room) {
  const clear = gridLines(axis, room).filter((at) => (axis.size - at) * axis.scale >= room);
  return [...clear, axis.size];
}

function band({ edges, scale }, index) {
  const length = (edges[index + 1] - edges[index]) * scale;
  const drawn = Math.max(length, MAP.thinnest);
  return [edges[index] * scale - (drawn - length) / 2, drawn];
}

// A stray write is drawn where its address falls or, if that is far off, just outside the grid.
function strayMark([row, column], down, across) {
  const place = (axis, at) => Math.max(-6, Math.min((at + 0.5) * axis.scale, axis.length + 6));
  const title = svg("title", {}, `A write at the address of [${row}, ${column}]`);
  return svg("circle", { class: "stray bad", cx: place(across, column), cy: place(down, row), r: 5 }, title);
}

function describeCell(map, down, across, y, x) {
  const [row, column] = [
    [down, y],
    [across, x],
  ].map(([axis, at]) => axis.edges.findIndex((edge) => edge > at) - 1);
  if (row < 0 || column < 0) return "";
  const digit = map.cells[row][column];
  const state = digit === "0" ? "right" : digit === "9" ? "bad" : "some near it are bad";
  const tile = map.tile ? `, tile (${Math.floor(y / down.tile)}, ${Math.floor(x / across.tile)})` : "";
  return `[${y}, ${x}]${tile}: ${state}`;
}

function mapFigure(map, sizes) {
  const down = mapAxis(map.row_edges, map.tile?.[0]);
  const across = mapAxis(map.column_edges, map.tile?.[1]);
  const longest = Math.max(down.extent, across.extent);
  for (const axis of [down, across]) {
    axis.length = Math.max((MAP.size * axis.extent) / longest, MAP.least);
    axis.scale = axis.length / axis.extent;
  }
  const shades = new Map();
  map.cells.forEach((digits, row) => {
    const [y, height] = band(down, row);
    [...digits].forEach((digit, column) => {
      const [x, width] = band(across, column);
      if (digit !== "0")
        shades.set(digit, `${shades.get(digit) ?? ""}M${x} ${y}h${width}v${height}h${-width}z`);
    });
  });
  const grid = [
    ...gridLines(down, MAP.densest).map((at) => `M0 ${at * down.scale}H${across.length}`),
    ...gridLines(across, MAP.densest).map((at) => `M${at * across.scale} 0V${down.length}`),
  ];
  const output = svg("rect", {
    class: "output",
    width: across.size * across.scale,
    height: down.size * down.scale,
  });
  const pointed = h("span", { class: "pointed" });
  const onpointermove = (event) => {
    const box = output.getBoundingClientRect();
    const y = Math.floor(((event.clientY - box.top) / box.height) * down.size);
    const x = Math.floor(((event.clientX - box.left) / box.width) * across.size);
    pointed.textContent = describeCell(map, down, across, y, x);
  };
  const [width, height] = [MAP.left + MAP.size + MAP.margin, MAP.top + down.length + (map.stray ? 14 : 6)];
  const picture = svg(
    "svg",
    { width, height, viewBox: `${-MAP.left} ${-MAP.top} ${width} ${height}`, role: "img", onpointermove },
    svg("title", {}, `Bad elements of the ${down.size} × ${across.size} output`),
    output,
    [...shades].map(([digit, d]) => svg("path", { class: "bad", d, "fill-opacity": 0.28 + 0.08 * digit })),
    map.tile && svg("path", { class: "grid", d: grid.join("") }),
    map.stray && strayMark(map.stray, down, across),
    mapLabels(across, MAP.labelRoom).map((at) =>
      svg("text", { x: at * across.scale, y: -6, "text-anchor": "middle" }, at),
    ),
    mapLabels(down, MAP.labelRoom / 2).map((at) =>
      svg("text", { x: -6, y: at * down.scale + 4, "text-anchor": "end" }, at),
    ),
  );
  picture.addEventListener("pointerleave", () => (pointed.textContent = ""));
  const tile = map.tile ? `tiles of ${map.tile.join(" × ")}` : "no tile is stated";
  const caption = `${sizes}; ${tile}${map.stray ? "; the ring is the first stray write" : ""}`;
  return h("figure", { class: "map" }, picture, h("figcaption", {}, h("span", {}, caption), pointed));
}
