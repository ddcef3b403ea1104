// Relates a model's predictions to the labels that they could become.
import { isSame, overlapOf } from "./geometry.js";
import { isVisible, listRecords, targetSource } from "./records.js";

const LEAST_OVERLAP = 0.5;

/** Says whether an annotation is a model's, and can be copied to the labels. */
export const isAcceptable = (record) => record.source !== targetSource() && (record.isPrediction || record.confidence !== null);

/** Returns the label that a prediction is about, if there is one, and whether it says the same already. */
export function findCounterpart(prediction) {
  const labels = listRecords().filter((record) => record.source === targetSource() && record.frame === prediction.frame && record.type === prediction.type);
  const equal = labels.find((record) => record.label === prediction.label && isSame(record.geometry, prediction.geometry));
  const overlap = ({ geometry }) => (geometry.bbox && prediction.geometry.bbox ? overlapOf(geometry.bbox, prediction.geometry.bbox) : 0);
  const nearest = labels.filter((record) => overlap(record) >= LEAST_OVERLAP).sort((first, second) => overlap(second) - overlap(first))[0];
  return { label: equal ?? nearest, isEqual: Boolean(equal) };
}

/** Returns the predictions that the filters and the frame show, and that no label covers yet. */
export const listUnlabelled = () => listRecords().filter((record) => isAcceptable(record) && isVisible(record) && !findCounterpart(record).label);
