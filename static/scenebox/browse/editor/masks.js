// Paints and stretches run-length masks. The work is done on each column's runs, so a large photo needs no bitmap.

/** Returns, for each column, the rows at which its runs start and stop, as `[start, stop, start, stop, …]`. */
function toColumns({ size: [height, width], counts }) {
  const columns = Array.from({ length: width }, () => []);
  let position = 0;
  counts.forEach((count, index) => {
    const end = position + count;
    while (index % 2 && position < end) {
      const x = Math.floor(position / height);
      const stop = Math.min(end, (x + 1) * height);
      appendRun(columns[x], position - x * height, stop - x * height);
      position = stop;
    }
    position = end;
  });
  return columns;
}

function appendRun(edges, start, stop) {
  if (start >= stop) return;
  if (edges.at(-1) >= start) edges[edges.length - 1] = stop;
  else edges.push(start, stop);
}

/** Returns the `mask` and its `bbox`, or null if no pixel is set. */
function toGeometry(columns, height) {
  const edges = [];
  let [top, bottom] = [height, 0];
  columns.forEach((runs, x) => {
    for (let index = 0; index < runs.length; index += 2) appendRun(edges, x * height + runs[index], x * height + runs[index + 1]);
    if (runs.length) [top, bottom] = [Math.min(top, runs[0]), Math.max(bottom, runs.at(-1))];
  });
  if (!edges.length) return null;
  const [left, right] = [Math.floor(edges[0] / height), Math.ceil(edges.at(-1) / height)];
  if (edges.at(-1) < height * columns.length) edges.push(height * columns.length);
  const counts = edges.map((edge, index) => edge - (edges[index - 1] ?? 0));
  return { mask: { size: [height, columns.length], counts }, bbox: [left, top, right - left, bottom - top] };
}

/** Returns the columns of a picture of this size, on which the box `from` of the given ones has become the box `to`. */
function stretchColumns(columns, from, to, { width, height }) {
  const row = (y) => Math.max(0, Math.min(height, Math.round(to[1] + ((y - from[1]) * to[3]) / from[3])));
  return Array.from({ length: width }, (_, x) => {
    const [old, runs] = [columns[Math.floor(from[0] + ((x + 0.5 - to[0]) * from[2]) / to[2])] ?? [], []];
    for (let index = 0; index < old.length; index += 2) appendRun(runs, row(old[index]), row(old[index + 1]));
    return runs;
  });
}

/** An imported mask may have another size than its picture, over which it is then shown stretched. */
function readColumns(mask, size) {
  if (!mask) return Array.from({ length: size.width }, () => []);
  const [height, width] = mask.size;
  if (height === size.height && width === size.width) return toColumns(mask);
  return stretchColumns(toColumns(mask), [0, 0, width, height], [0, 0, size.width, size.height], size);
}

export function stretchMask(mask, from, to, size) {
  return toGeometry(stretchColumns(readColumns(mask, size), from, to, size), size.height);
}

/** Sets or clears the pixels whose centres a round brush covers on its way between two points. */
export function paintMask(mask, [fromX, fromY], [toX, toY], radius, isErasing, size) {
  const spans = new Map();
  // With dabs this close, the stroke's edge is straight to an eighth of a pixel.
  const steps = Math.max(1, Math.ceil(Math.hypot(toX - fromX, toY - fromY) / Math.sqrt(radius)));
  for (let step = 0; step <= steps; step++) {
    const [centreX, centreY] = [fromX + ((toX - fromX) * step) / steps, fromY + ((toY - fromY) * step) / steps];
    for (let x = Math.max(0, Math.ceil(centreX - radius - 0.5)); x < Math.min(size.width, centreX + radius - 0.5); x++) {
      const half = Math.sqrt(Math.max(0, radius ** 2 - (x + 0.5 - centreX) ** 2));
      const [top, bottom] = spans.get(x) ?? [Infinity, -Infinity];
      spans.set(x, [Math.min(top, centreY - half), Math.max(bottom, centreY + half)]);
    }
  }
  const columns = readColumns(mask, size);
  for (const [x, span] of spans) {
    const [start, stop] = span.map((y) => Math.max(0, Math.min(size.height, Math.round(y))));
    if (start >= stop) continue;
    const [above, below] = [columns[x].filter((y) => y < start), columns[x].filter((y) => y > stop)];
    // An odd number of edges on one side means that a run reaches the span from there.
    const needsEdge = (edges) => Boolean(edges.length % 2) === isErasing;
    columns[x] = [...above, ...(needsEdge(above) ? [start] : []), ...(needsEdge(below) ? [stop] : []), ...below];
  }
  return toGeometry(columns, size.height);
}

/** Returns an SVG path that covers the mask's pixels. */
export function traceMask(mask, size) {
  const traceRun = (x, start, stop) => `M${x} ${start}h1V${stop}h-1Z`;
  return readColumns(mask, size).flatMap((runs, x) => runs.map((y, index) => (index % 2 ? "" : traceRun(x, y, runs[index + 1])))).join("");
}

export function maskCovers(mask, [x, y], size) {
  return (readColumns(mask, size)[Math.floor(x)] ?? []).filter((edge) => edge <= y).length % 2 === 1;
}
