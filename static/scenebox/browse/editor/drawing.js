// Draws what the server has not drawn yet: shapes that are being edited or saved, in the markup of overlays.py, and guides.
import { traceMask } from "./masks.js";

export function createSvg(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [attribute, value] of Object.entries(attributes)) element.setAttribute(attribute, value);
  element.append(...children);
  return element;
}

export const drawPath = (kind, commands) => createSvg("path", { class: kind, d: commands });
export const traceLine = (points) => `M${points.map(([x, y]) => `${x} ${y}`).join(" ")}h0`;
export const traceDots = (points) => points.map((point) => traceLine([point])).join("");
export const traceBox = ([x, y, width, height]) => `M${x} ${y}h${width}v${height}h${-width}Z`;

export function drawShape({ id = "", label = "", source = "", confidence = null, frame, type, geometry, colour }, size) {
  const { mask, polygons, points, keypoints, bbox } = geometry;
  const parts = [];
  if (mask) parts.push(drawPath("pixels", traceMask(mask, size)));
  else if (polygons) parts.push(drawPath("area", polygons.map((outline) => `${traceLine(outline)}Z`).join("")));
  if (points) parts.push(drawPath("line", traceLine(points)));
  if (keypoints) parts.push(drawPath("dots", traceDots(keypoints.filter((point) => point[2] > 0))));
  if (type === "box" || type === "mask") parts.push(drawPath("edge", traceBox(bbox)));
  parts.push(createSvg("text", { x: Math.max(0, bbox[0]), y: Math.max(0, bbox[1]) }, label));
  const shape = createSvg("g", { class: `shape ${type}`, color: colour }, ...parts);
  if (id) Object.assign(shape.dataset, { id, label, source, confidence: confidence ?? "", frame: frame ?? "" });
  return shape;
}
