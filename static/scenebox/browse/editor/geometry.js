// Moves, resizes and reshapes an annotation's geometry, which has the keys of the stored form. Nothing is changed in place.
import { stretchMask } from "./masks.js";

const LEAST_SIDE = 1;
const LEAST_POINTS = { polygons: 3, points: 2 };

export const round = (number, places = 1) => Math.round(number * 10 ** places) / 10 ** places;
export const clamp = (number, least, most) => Math.max(least, Math.min(number, most));
export const distance = ([x, y], [otherX, otherY]) => Math.hypot(x - otherX, y - otherY);
export const isSame = (first, second) => JSON.stringify(first) === JSON.stringify(second);
export const onPicture = ([x, y], { width, height }) => [clamp(round(x), 0, width), clamp(round(y), 0, height)];
/** Removes the noise of floating-point sums, and keeps an imported number's own digits. */
const tidy = (number) => round(number, 6);
const cornersOf = ([x, y, width, height]) => [[x, y], [x + width, y + height]];
const isLabelled = (point) => point[2] !== 0;

export function boundsOf(points) {
  const extreme = (pick, axis) => points.reduce((found, point) => pick(found, point[axis]), points[0][axis]);
  const [left, top] = [extreme(Math.min, 0), extreme(Math.min, 1)];
  return [left, top, tidy(extreme(Math.max, 0) - left), tidy(extreme(Math.max, 1) - top)];
}

/** Returns each list of points with its `key`, and for a polygon the number of its `outline`. */
function listsOf({ polygons = [], points, keypoints }) {
  const lists = polygons.map((list, outline) => ({ key: "polygons", outline, list }));
  return [...lists, { key: "points", list: points }, { key: "keypoints", list: keypoints }].filter(({ list }) => list);
}

export function listVertices(geometry) {
  const vertices = listsOf(geometry).flatMap(({ list, ...place }) => list.map((point, index) => ({ ...place, index, point })));
  return vertices.filter(({ point }) => isLabelled(point));
}

/** Returns the straight pieces of the outlines. A vertex that is put on one gets its `index`. */
export function listSegments(geometry) {
  return listsOf(geometry).flatMap(({ list, ...place }) => {
    const count = { polygons: list.length, points: list.length - 1, keypoints: 0 }[place.key];
    return list.slice(0, count).map((from, index) => ({ ...place, index: index + 1, from, to: list[(index + 1) % list.length] }));
  });
}

export function distanceToSegment([x, y], { from, to }) {
  const [alongX, alongY] = [to[0] - from[0], to[1] - from[1]];
  const share = clamp(((x - from[0]) * alongX + (y - from[1]) * alongY) / (alongX ** 2 + alongY ** 2 || 1), 0, 1);
  return distance([x, y], [from[0] + share * alongX, from[1] + share * alongY]);
}

const pointsOf = (geometry) => listVertices(geometry).map(({ point }) => point);
const extentOf = (geometry) => boundsOf([...cornersOf(geometry.bbox), ...pointsOf(geometry)]);

/** Says whether the box is more than the bounds of the other shapes, as that of a person with keypoints is. */
function hasOwnBox(geometry) {
  if (geometry.mask || geometry.polygons || geometry.points) return false;
  const points = pointsOf(geometry);
  return !points.length || boundsOf(points).some((number, index) => Math.abs(number - geometry.bbox[index]) > 0.01);
}

/** Says whether a geometry leaves the picture, further than `old` did. */
export function isOutside(geometry, old, { width, height }) {
  const allowed = boundsOf([[0, 0], [width, height], ...cornersOf(extentOf(old))]);
  return boundsOf([...cornersOf(allowed), ...cornersOf(geometry.bbox)]).some((number, index) => Math.abs(number - allowed[index]) > 0.01);
}

/** Moves and stretches all shapes so that their box becomes `bbox`. */
export function fitToBox(geometry, bbox, size) {
  const old = geometry.bbox;
  if (hasOwnBox(geometry) && !isSame(bbox.slice(2), old.slice(2))) return { ...geometry, bbox };
  const limits = [size.width, size.height];
  const place = (number, axis) => {
    const moved = bbox[axis] + (number - old[axis]) * (old[axis + 2] ? bbox[axis + 2] / old[axis + 2] : 1);
    return clamp(round(moved, 3), Math.min(0, number), Math.max(limits[axis], number));
  };
  const move = (list) => list.map((point) => (isLabelled(point) ? [place(point[0], 0), place(point[1], 1), ...point.slice(2)] : point));
  const fitted = { ...geometry, bbox: bbox.map((number, index) => (index < 2 || old[index] ? number : 0)) };
  if (geometry.polygons) fitted.polygons = geometry.polygons.map(move);
  for (const key of ["points", "keypoints"]) if (geometry[key]) fitted[key] = move(geometry[key]);
  const stretched = geometry.mask && stretchMask(geometry.mask, old, bbox, size);
  return geometry.mask && !stretched ? geometry : { ...fitted, ...stretched };
}

/** Moves all shapes, as far as the picture's edges allow. */
export function moveBy(geometry, offset, size) {
  const [extent, limits] = [extentOf(geometry), [size.width, size.height]];
  const [x, y] = offset.map((wanted, axis) => {
    const room = [Math.min(0, -extent[axis]), Math.max(0, limits[axis] - extent[axis] - extent[axis + 2])];
    return tidy(geometry.bbox[axis] + clamp(round(wanted, geometry.mask ? 0 : 1), ...room));
  });
  return fitToBox(geometry, [x, y, ...geometry.bbox.slice(2)], size);
}

/** Moves sides of the box. For each axis, `sides` has -1 for the first side, 1 for the second, or 0 for neither. */
export function resizeBy(geometry, sides, offset, size) {
  const [bbox, limits] = [[...geometry.bbox], [size.width, size.height]];
  sides.forEach((side, axis) => {
    if (!side) return;
    let [start, end] = [bbox[axis], bbox[axis] + bbox[axis + 2]];
    if (side < 0) start = clamp(round(start + offset[axis]), 0, end - LEAST_SIDE);
    else end = Math.min(Math.max(round(end + offset[axis]), start + LEAST_SIDE), limits[axis]);
    if (end > start) [bbox[axis], bbox[axis + 2]] = [tidy(start), tidy(end - start)];
  });
  return fitToBox(geometry, bbox, size);
}

function editList(geometry, { key, outline }, edit) {
  const edited = { ...geometry };
  edited[key] = key === "polygons" ? geometry.polygons.with(outline, edit(geometry.polygons[outline])) : edit(geometry[key]);
  if (key === "polygons") edited.polygons = edited.polygons.filter((list) => list.length >= LEAST_POINTS.polygons);
  const { mask, polygons, points } = edited;
  const bounding = pointsOf(polygons || points ? { polygons, points } : edited);
  if (!bounding.length || edited[key].length < (key === "points" ? LEAST_POINTS.points : 1)) return null;
  const keepsBox = mask || hasOwnBox(geometry) || (key === "keypoints" && (polygons || points));
  return keepsBox ? edited : { ...edited, bbox: boundsOf(bounding) };
}

export const moveVertex = (geometry, vertex, point) =>
  editList(geometry, vertex, (list) => list.with(vertex.index, [...point, ...list[vertex.index].slice(2)])) ?? geometry;

export const insertVertex = (geometry, place, point) => editList(geometry, place, (list) => list.toSpliced(place.index, 0, point)) ?? geometry;

/** Returns null if too little would be left. A keypoint only becomes unlabelled, since its place in the list names it. */
export const removeVertex = (geometry, vertex) =>
  editList(geometry, vertex, (list) => (vertex.key === "keypoints" ? list.with(vertex.index, [0, 0, 0]) : list.toSpliced(vertex.index, 1)));

/** Returns the polygon or polyline through these points, or null if they are too few. */
export function connectPoints(type, points) {
  const key = type === "polygon" ? "polygons" : "points";
  return points.length < LEAST_POINTS[key] ? null : { [key]: type === "polygon" ? [points] : points, bbox: boundsOf(points) };
}

export function overlapOf(first, second) {
  const side = (axis) => Math.max(0, Math.min(first[axis] + first[axis + 2], second[axis] + second[axis + 2]) - Math.max(first[axis], second[axis]));
  return (side(0) * side(1)) / (first[2] * first[3] + second[2] * second[3] - side(0) * side(1) || 1);
}
