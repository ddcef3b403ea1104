// Turns drags, taps and keys on the picture into shapes and edits. All points are in pixels of the upright picture.
import { emit } from "../../core/events.js";
import { showToast } from "../../core/messages.js";
import { choose, chosenId, repaintShapes, unhide } from "../viewer/annotations.js";
import { colourOf, currentClass } from "./classes.js";
import { createSvg, drawPath, drawShape, traceDots, traceLine } from "./drawing.js";
import * as shapes from "./geometry.js";
import { dragHandle, drawHandles, findHandle, listHandles } from "./handles.js";
import { maskCovers, paintMask } from "./masks.js";
import { findCounterpart, isAcceptable } from "./predictions.js";
import { addRecord, asset, changeRecord, deleteRecord, getRecord, isVisible, listRecords, showPreview } from "./records.js";
import { readLocal, writeLocal } from "./storage.js";

const REACH_PIXELS = { mouse: 8, pen: 10, touch: 20 };
const LEAST_BOX_PIXELS = 3;
const DOUBLE_TAP_MILLISECONDS = 500;
/** A brush this thin still covers the pixel under it. */
const LEAST_RADIUS = 0.71;

export const state = {
  tool: "select",
  /** This is the brush's diameter on the screen, so zooming in gives a finer one. */
  brushPixels: 24,
  /** A new shape is a draft while it is an outline of `points` so far, or has its `geometry` but no class. */
  draft: null,
  /** A drag under way has `move(point)`, `end()` and `cancel()`, and the `geometry` that it would give. */
  gesture: null,
  /** This is the number of the handle that keys move and delete, or -1. */
  activeHandle: -1,
};
let stage = null;
let cursor = null;
let hasKeysMovedCursor = false;
let lastTap = null;

const isPainting = () => state.tool === "brush" || state.tool === "eraser";
const isOutlining = () => state.tool === "polygon" || state.tool === "polyline";
const offsetBetween = (from, to) => [to[0] - from[0], to[1] - from[1]];
const brushRadius = () => Math.max(LEAST_RADIUS, (state.brushPixels * stage.pixel()) / 2);
/** A prediction must be chosen first, so that a stray drag or stroke does not change a model's result. */
const isUnlocked = (record) => !record.isPrediction || (record.id === chosenId() && state.tool === "select");
const canReshape = (record) => Boolean(stage && record?.geometry.bbox && isUnlocked(record) && isVisible(record));
const chosenShape = () => [getRecord(chosenId())].find(canReshape);
const draftName = () => `draft:${asset.id}:${asset.digest}`;
export const activeVertex = () => chosenShape() && listHandles(chosenShape().geometry, stage.pixel())[state.activeHandle]?.vertex;

export function startTools(shownStage) {
  [stage, cursor, lastTap, state.activeHandle] = [shownStage, null, null, -1];
  state.draft = readLocal(draftName(), true);
  if (state.draft?.points) state.tool = state.draft.type;
  stage.attach({ grab, tap, hover, redraw: drawGuides, isIdle: () => state.tool === "select" });
}

export function stopTools() {
  stage = state.draft = null;
}

export function pickTool(tool) {
  if (!stage) return false;
  endGesture();
  if (state.draft?.points && tool !== state.tool) finishOutline() || setDraft(null);
  state.tool = tool;
  // A class that is picked next is meant for the next shape.
  if (tool !== "select" && !(isPainting() && chosenShape()?.geometry.mask)) choose(null);
  emit("tools-changed");
}

export function setDraft(draft) {
  state.draft = draft;
  writeLocal(draftName(), draft, true);
  emit("tools-changed");
}

/** Saves a new shape, or keeps it until it has a class. */
export function complete(draft) {
  setDraft(currentClass ? null : draft);
  if (!currentClass) return askForClass();
  unhide(currentClass);
  choose(addRecord(draft, currentClass));
}

function askForClass() {
  document.getElementById("class").focus();
}

function beginDraft(type) {
  stage.pause?.();
  choose(null);
  return { type, frame: stage.currentFrame?.() ?? null };
}

function finishOutline() {
  const { type, frame, points } = state.draft;
  const geometry = shapes.connectPoints(type, points);
  if (geometry) complete({ type, frame, geometry });
  return Boolean(geometry);
}

/** Ends the shape that is being drawn, so that the next click or stroke starts another. */
export function finish() {
  endGesture();
  if (state.draft?.points) finishOutline() || showToast(`A ${state.draft.type} needs more points.`, "warning");
  else if (state.draft) askForClass();
  else choose(null);
}

export function removeLastPoint() {
  const points = state.draft.points?.slice(0, -1);
  setDraft(points?.length ? { ...state.draft, points } : null);
}

export function removeActiveVertex() {
  const [record, vertex] = [chosenShape(), activeVertex()];
  const geometry = shapes.removeVertex(record.geometry, vertex);
  state.activeHandle = -1;
  if (geometry) changeRecord(record, { geometry });
  else if (vertex.key === "keypoints") deleteRecord(record);
  else showToast(`A ${record.type} needs its last points. Press Delete again to delete all of it.`, "warning");
  emit("tools-changed");
}

/** Starts a gesture. `compute(point, geometry)` gives the geometry so far, and `save` takes the last one. */
function startGesture(record, compute, save) {
  stage.pause?.();
  function stop() {
    state.gesture = null;
    showPreview(null);
    emit("tools-changed");
  }
  const gesture = {
    record,
    geometry: record.geometry,
    move(point) {
      if (state.gesture !== gesture) return;
      cursor = point;
      gesture.geometry = compute(point, gesture.geometry);
      if (record.id) showPreview({ id: record.id, record: gesture.geometry && { ...record, geometry: gesture.geometry } });
      drawGuides();
    },
    end() {
      if (state.gesture !== gesture) return;
      stop();
      if (!shapes.isSame(gesture.geometry, record.geometry)) save(gesture.geometry);
      repaintShapes();
    },
    cancel() {
      if (state.gesture !== gesture) return;
      stop();
      repaintShapes();
    },
  };
  return (state.gesture = gesture);
}

export const endGesture = () => state.gesture?.end();
const editShape = (record, compute) => startGesture(record, compute, (geometry) => (geometry ? changeRecord(record, { geometry }) : deleteRecord(record)));

function drawNew(type, compute) {
  const draft = beginDraft(type);
  return startGesture({ ...draft, geometry: null }, compute, (geometry) => complete({ ...draft, geometry }));
}

function beginBox(start) {
  return drawNew("box", (point) => {
    const bbox = shapes.boundsOf([start, point].map((corner) => shapes.onPicture(corner, asset)));
    return Math.min(bbox[2], bbox[3]) > 0 && Math.max(bbox[2], bbox[3]) >= LEAST_BOX_PIXELS * stage.pixel() ? { bbox } : null;
  });
}

function beginStroke(start) {
  const isErasing = state.tool === "eraser";
  const isUnderBrush = (record) => record.geometry.mask && canReshape(record) && maskCovers(record.geometry.mask, start, asset);
  const record = chosenShape()?.geometry.mask ? chosenShape() : isErasing && listRecords().findLast(isUnderBrush);
  let last = start;
  function paint(point, geometry) {
    const painted = paintMask(geometry?.mask, last, point, brushRadius(), isErasing, asset);
    last = point;
    if (shapes.isSame(painted?.mask, geometry?.mask)) return geometry;
    // Other outlines of the object would no longer agree with its mask.
    return painted && (record?.geometry?.keypoints ? { keypoints: record.geometry.keypoints, ...painted } : painted);
  }
  if (isErasing && !record) return null;
  if (record) choose(record.id);
  const gesture = record ? editShape(record, paint) : drawNew("mask", paint);
  gesture.move(start);
  return gesture;
}

function beginHandle(record, handle, start) {
  state.activeHandle = -1;
  return editShape(record, (point) => dragHandle(record.geometry, handle, offsetBetween(start, point), asset));
}

function beginMove(record, start) {
  choose(record.id);
  return editShape(record, (point) => shapes.moveBy(record.geometry, offsetBetween(start, point), asset));
}

/** Returns the annotation at a point. Lines and dots are too thin to hit, so coming near them is enough. */
function findRecord(point, reach, target) {
  const isNear = ({ type, geometry }) =>
    (type === "polyline" && shapes.listSegments(geometry).some((segment) => shapes.distanceToSegment(point, segment) <= reach)) ||
    (type === "keypoints" && shapes.listVertices(geometry).some((vertex) => shapes.distance(vertex.point, point) <= reach));
  const found = listRecords().findLast((record) => isNear(record) && isVisible(record)) ?? getRecord(target?.closest(".shape")?.dataset.id);
  // A prediction that has been accepted must not hide its label from the pointer.
  const { label, isEqual } = found && isAcceptable(found) ? findCounterpart(found) : {};
  return isEqual && isVisible(label) ? label : found;
}

function readPointer(event) {
  const point = stage.toPicture(event);
  return { point, reach: (REACH_PIXELS[event.pointerType] ?? REACH_PIXELS.mouse) * stage.pixel() };
}

function findChosenHandle(point, reach) {
  const record = !isPainting() && !state.draft && chosenShape();
  const handle = record && findHandle(record.geometry, point, stage.pixel(), reach);
  // While drawing, only a point or a corner is held, so that a new shape can start on the side of the last.
  return handle && (state.tool === "select" || handle.vertex || (state.tool === "box" && handle.sides?.every(Boolean))) ? handle : null;
}

/** Returns the shape that a drag would move. One that is not chosen stays put where the drag may be meant to pan. */
function findMovable(point, reach, { target, pointerType }) {
  const [chosen, found] = [chosenShape(), findRecord(point, reach, target)];
  const isInChosen = chosen && point.every((place, axis) => Math.abs(place - chosen.geometry.bbox[axis] - chosen.geometry.bbox[axis + 2] / 2) <= chosen.geometry.bbox[axis + 2] / 2);
  if (chosen && (isInChosen || found === chosen)) return chosen;
  return canReshape(found) && pointerType !== "touch" && !stage.canPan() ? found : null;
}

/** Returns a function that starts the gesture which a drag from here means, or null if the drag pans. */
function planDrag(point, reach, event) {
  if (state.draft) return null;
  const handle = findChosenHandle(point, reach);
  if (handle) return () => beginHandle(chosenShape(), handle, point);
  if (state.tool === "box") return () => beginBox(point);
  if (isPainting()) return () => beginStroke(point);
  if (state.tool !== "select") return null;
  const record = findMovable(point, reach, event);
  return record && (() => beginMove(record, point));
}

function grab(event) {
  endGesture();
  const { point, reach } = readPointer(event);
  const gesture = planDrag(point, reach, event)?.();
  return gesture && { ...gesture, move: (move) => gesture.move(stage.toPicture(move)) };
}

function hover(event) {
  if (state.gesture || !stage) return;
  const { point, reach } = readPointer(event);
  [cursor, hasKeysMovedCursor] = [event.type === "pointerleave" || event.pointerType === "touch" ? null : point, false];
  const isMovable = state.tool === "select" && chosenShape() && findMovable(point, reach, event) === chosenShape();
  event.currentTarget.style.cursor = findChosenHandle(point, reach)?.cursor ?? (isMovable ? "move" : "");
  if (state.tool !== "select") drawGuides();
}

function tap(target, event) {
  endGesture();
  const { point, reach } = readPointer(event);
  const isSecond = lastTap && event.timeStamp - lastTap.time < DOUBLE_TAP_MILLISECONDS && shapes.distance(lastTap.point, point) < reach / 2;
  lastTap = { time: event.timeStamp, point };
  if (state.draft?.geometry) return askForClass();
  if (state.tool === "select" || state.tool === "box") {
    const handle = findChosenHandle(point, reach);
    if (!handle) choose(findRecord(point, reach, target)?.id);
    state.activeHandle = handle?.vertex ? handle.number : -1;
    emit("tools-changed");
  } else if (!isSecond || state.draft?.points.length > 1) {
    press(point, reach);
  } else if (state.tool === "keypoints") {
    finish();
  }
}

function press(place, reach) {
  const point = shapes.onPicture(place, asset);
  if (isPainting()) return beginStroke(place)?.end();
  if (isOutlining()) return extendOutline(point, reach);
  const record = chosenShape();
  if (record?.type !== "keypoints") return complete({ ...beginDraft("keypoints"), geometry: { keypoints: [[...point, 2]], bbox: [...point, 0, 0] } });
  if (findHandle(record.geometry, point, stage.pixel(), reach / 2)?.vertex) return;
  const end = { key: "keypoints", index: record.geometry.keypoints.length };
  changeRecord(record, { geometry: shapes.insertVertex(record.geometry, end, [...point, 2]) });
}

function extendOutline(point, reach) {
  const draft = state.draft ?? { ...beginDraft(state.tool), points: [] };
  const { points, type } = draft;
  const closes = type === "polygon" && points.length > 2 && shapes.distance(points[0], point) <= reach;
  if (closes || (points.length && shapes.distance(points.at(-1), point) <= reach / 2)) finishOutline();
  else setDraft({ ...draft, points: [...points, point] });
}

/** Moves the crosshair of a drawing tool, or else the active handle or the chosen shape. */
export function nudge(offset) {
  const record = chosenShape();
  if (!stage || (state.tool === "select" && !record)) return false;
  if (state.tool === "select" && !state.gesture) {
    const handle = listHandles(record.geometry, stage.pixel())[state.activeHandle];
    const start = (cursor = handle?.point ?? record.geometry.bbox.slice(0, 2));
    if (handle) editShape(record, (point) => dragHandle(record.geometry, handle, offsetBetween(start, point), asset));
    else beginMove(record, start);
  }
  cursor = (cursor ?? stage.centre().map(Math.round)).map((place, axis) => place + offset[axis]);
  if (state.tool !== "select") [cursor, hasKeysMovedCursor] = [shapes.onPicture(cursor, asset), true];
  stage.keepInSight(cursor);
  state.gesture?.move(cursor);
  drawGuides();
}

/** Enter presses or lets go at a crosshair that keys have moved, and otherwise finishes the shape. */
export function pressEnter() {
  const isAimed = hasKeysMovedCursor && !state.draft?.geometry && state.tool !== "select";
  hasKeysMovedCursor = false;
  if (state.gesture) endGesture();
  else if (!isAimed) finish();
  else if (state.tool === "box") beginBox(cursor);
  else if (isPainting()) beginStroke(cursor);
  else press(cursor, 0);
}

export function stepHandles(by) {
  if (!chosenShape()) return false;
  pickTool("select");
  const handles = listHandles(chosenShape().geometry, stage.pixel());
  // One of the steps is the shape as a whole.
  state.activeHandle = ((state.activeHandle + by + handles.length + 2) % (handles.length + 1)) - 1;
  if (handles[state.activeHandle]) stage.keepInSight(handles[state.activeHandle].point);
  emit("tools-changed");
}

export function drawGuides() {
  if (!stage) return;
  const { draft, gesture, tool } = state;
  const [guides, chosen] = [[], getRecord(chosenId())];
  const sketch = gesture && !gesture.record.id ? { ...gesture.record, geometry: gesture.geometry } : draft;
  if (sketch?.geometry) guides.push(drawShape({ ...sketch, colour: colourOf(currentClass) }, asset));
  if (draft?.points) {
    const line = traceLine(cursor ? [...draft.points, shapes.onPicture(cursor, asset)] : draft.points);
    const outline = drawPath(draft.type === "polygon" ? "area" : "line", line);
    guides.push(createSvg("g", { class: "shape", color: colourOf(currentClass) }, outline));
    guides.push(drawPath("vertex-rims", traceDots(draft.points)), drawPath("vertices", traceDots(draft.points)));
  }
  const geometry = gesture?.record.id ? gesture.geometry : chosen?.geometry;
  if (geometry?.bbox && !isPainting()) guides.push(...drawHandles(geometry, stage.pixel(), state.activeHandle));
  if (cursor && isPainting()) guides.push(createSvg("circle", { class: "brush", cx: cursor[0], cy: cursor[1], r: brushRadius() }));
  else if (cursor && tool !== "select") guides.push(drawPath("crosshair", `M0 ${cursor[1]}H${asset.width}M${cursor[0]} 0V${asset.height}`));
  document.getElementById("guides").replaceChildren(...guides);
}
