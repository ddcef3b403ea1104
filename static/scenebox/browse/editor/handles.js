// Says where the chosen shape can be held, and what dragging it there does. `pixel` is a screen pixel in the picture's units.
import { createSvg, drawPath, traceBox, traceDots } from "./drawing.js";
import { distance, insertVertex, listSegments, listVertices, moveVertex, onPicture, resizeBy } from "./geometry.js";

const CORNERS = [[-1, -1], [1, -1], [1, 1], [-1, 1]];
const SIDES = [[0, -1], [1, 0], [0, 1], [-1, 0]];
/** The handles of an outline's box stand this far off, since its own points lie on the box. */
const BOX_GAP_PIXELS = 11;
const SHORTEST_SPLIT_PIXELS = 36;

const gapOf = (geometry, pixel) => (listVertices(geometry).length ? BOX_GAP_PIXELS * pixel : 0);
const cursorOf = ([x, y]) => (x && y ? (x === y ? "nwse-resize" : "nesw-resize") : x ? "ew-resize" : "ns-resize");

function boxHandle({ bbox }, sides, gap) {
  const point = sides.map((side, axis) => bbox[axis] + (bbox[axis + 2] * (side + 1)) / 2 + side * gap);
  return { sides, point, cursor: cursorOf(sides) };
}

/** Returns the handles that keys go through: the shape's own points, and then the corners and sides of its box. */
export function listHandles(geometry, pixel) {
  const [gap, [, , width, height]] = [gapOf(geometry, pixel), geometry.bbox];
  const boxSides = [...CORNERS, ...SIDES].filter(([x, y]) => !gap || ((width || !x) && (height || !y)));
  const vertices = listVertices(geometry).map((vertex) => ({ vertex, point: vertex.point.slice(0, 2), cursor: "pointer" }));
  return [...vertices, ...boxSides.map((sides) => boxHandle(geometry, sides, gap))].map((handle, number) => ({ ...handle, number }));
}

function listSplits(geometry, pixel) {
  const long = listSegments(geometry).filter(({ from, to }) => distance(from, to) > SHORTEST_SPLIT_PIXELS * pixel);
  return long.map((split) => ({ split, point: [0, 1].map((axis) => (split.from[axis] + split.to[axis]) / 2), cursor: "copy" }));
}

/** Returns the handle within `reach` of a point. A plain box can also be held anywhere along its sides. */
export function findHandle(geometry, point, pixel, reach) {
  const { bbox } = geometry;
  if (!gapOf(geometry, pixel)) {
    const sides = point.map((place, axis) => {
      const [before, after] = [place - bbox[axis], bbox[axis] + bbox[axis + 2] - place];
      // The middle of a small box is left for moving it.
      return Math.min(before, after) < -reach ? NaN : Math.min(before, after) > Math.min(reach, bbox[axis + 2] / 4) ? 0 : before < after ? -1 : 1;
    });
    return listHandles(geometry, pixel).find((handle) => handle.sides.every((side, axis) => side === sides[axis])) ?? null;
  }
  const near = [...listHandles(geometry, pixel), ...listSplits(geometry, pixel)].filter((handle) => distance(handle.point, point) <= reach);
  return near.sort((first, second) => distance(first.point, point) - distance(second.point, point))[0] ?? null;
}

export function dragHandle(geometry, { sides, vertex, split, point }, offset, size) {
  if (sides) return resizeBy(geometry, sides, offset, size);
  const moved = onPicture([point[0] + offset[0], point[1] + offset[1]], size);
  return vertex ? moveVertex(geometry, vertex, moved) : insertVertex(geometry, split, moved);
}

/** Draws a geometry's box and its handles. The one with the number `active` stands out. */
export function drawHandles(geometry, pixel, active) {
  const box = gapOf(geometry, pixel) ? [drawPath("bounds", traceBox(geometry.bbox))] : [];
  const handles = listHandles(geometry, pixel);
  const drawCircle = (kind, { point: [cx, cy] }) => createSvg("circle", { class: kind, cx, cy });
  // An outline may have thousands of points, so they are all one path.
  const vertices = traceDots(handles.filter(({ vertex }) => vertex).map(({ point }) => point));
  return [
    ...box,
    drawPath("splits", traceDots(listSplits(geometry, pixel).map(({ point }) => point))),
    drawPath("vertex-rims", vertices),
    drawPath("vertices", vertices),
    ...handles.filter(({ sides }) => sides).map((handle) => drawCircle("handle", handle)),
    ...(handles[active] ? [drawCircle("handle active", handles[active])] : []),
  ];
}
