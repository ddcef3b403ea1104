"""Builds batches of clips. What all clips of a video share is worked out once, and kept for the recent videos."""

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from scenebox import jsontext
from scenebox.errors import InvalidInput, SceneBoxWarning
from scenebox.geometry import Annotation, scale_annotation
from scenebox.loader.batching import BatchBuilder, DecodedBatch, Labels, ProgressFn, decoding_error
from scenebox.loader.buffers import Allocate
from scenebox.loader.class_views import relabel
from scenebox.loader.clips import ClipTable
from scenebox.loader.decoding import resize_frame
from scenebox.loader.intrinsics import fit_intrinsics
from scenebox.shards.documents import AssetInfo, decode_document
from scenebox.shards.reader import RawSample
from scenebox.video_index import VideoIndex
from scenebox.videos import NO_FRAME, WHOLE_VIDEO, check_last_frame, place_annotation, upright_frame

_KEPT_BYTES = 128 * 2**20
_MIN_BYTES_PER_VIDEO = 2**18
_INDEX_BYTES_PER_FRAME = 32
_WITHOUT_FRAME = 'unit="clip" leaves out shapes that have no attribute `frame` to say where in the video they lie.'
_REPEATED = (
    "Some videos decode to fewer frames than were counted, so their last clips repeat the last frame, with its "
    'annotations. metadata["asset"]["sampled_frames"] shows where.'
)


class _Video:
    """One video's document and index. The document stays JSON, so that each clip gets a copy of its own."""

    index: VideoIndex | None = None

    def __init__(self, text: memoryview) -> None:
        document = decode_document(text)
        by_frame = defaultdict(list)
        for annotation in document["annotations"]:
            by_frame[place_annotation(annotation)].append(annotation)
        self.metadata = jsontext.dumps(document["metadata"])
        self.annotations = {frame: jsontext.dumps(annotations) for frame, annotations in by_frame.items()}
        index_bytes = document["metadata"]["asset"]["frames"] * _INDEX_BYTES_PER_FRAME
        self.size = max(len(text) + index_bytes, _MIN_BYTES_PER_VIDEO)

    def get_annotations(self, frame: int) -> list[Annotation]:
        return jsontext.loads(self.annotations[frame]) if frame in self.annotations else []


@dataclass
class ClipBatchBuilder(BatchBuilder):
    """Builds batches from samples that have a whole video, and a clip's number in that version's table."""

    tables: list[ClipTable] = dataclasses.field(kw_only=True)
    has_clips = True

    def __post_init__(self) -> None:
        options = self.options
        if options.decode == "bytes":
            raise InvalidInput('decode="bytes" keeps the original file, so it cannot cut out clips for unit="clip".')
        if options.video_frames is not None:
            raise InvalidInput('video_frames samples whole videos. With unit="clip", set clip_frames on the stream.')
        if options.augment is not None:
            raise InvalidInput('augment takes only images. With unit="clip", use transform or asset_transform.')
        if options.target_has_geometry:
            raise InvalidInput(
                f'target="{options.target}" describes one image. With unit="clip", use "class" or "multilabel", or '
                "the annotations, each of which has its frame_index."
            )
        super().__post_init__()
        self._videos: dict[tuple[int, int], _Video] = {}

    def read_labels(self, sample: RawSample, parse: Callable[[memoryview], Any] = decode_document) -> Labels:
        """Return a clip's metadata. Its annotations wait until decoding has shown which frames it holds."""
        version, item, _ = sample[2]
        table = self.tables[version]
        number = item - int(table.bounds[table.find_videos(item)])
        frames = range(number * table.options.stride, number * table.options.stride + table.options.frames)
        metadata = jsontext.loads(self._get_video(sample).metadata)
        metadata["asset"] |= {"clip": number, "sampled_frames": list(frames)}
        return Labels(metadata, [], metadata["asset"], None)

    def decode_labelled(
        self,
        samples: list[RawSample],
        labels: Iterable[Labels],
        allocate: Allocate | None,
        on_sample: ProgressFn | None,
    ) -> DecodedBatch:
        listed = list(labels)
        assets = [each.asset for each in listed]
        clips = self._allocate_clips(assets, allocate)
        by_video = defaultdict(list)
        for index, sample in enumerate(samples):
            by_video[self._get_key(sample)].append(index)
        for indexes in by_video.values():
            if on_sample:
                on_sample(indexes[0])
            try:
                self._decode_video(samples[indexes[0]], [(assets[index], clips[index]) for index in indexes])
            except SceneBoxWarning:
                raise  # The user's filters have made it an error, and the file is not at fault.
            except Exception as error:
                raise decoding_error(assets[indexes[0]], error) from error
        annotations = list(map(self._fit_labels, samples, listed))
        if self._targets and not self.has_user_code:
            annotations = self._targets.collate(annotations)
        metadata, refs = [each.metadata for each in listed], [ref for _, _, ref in samples]
        return DecodedBatch(self._convert(clips), metadata, annotations, refs)

    @property
    def _channels_last(self) -> bool:
        return self.backend.channels_last or self.options.decode == "pil"

    def _get_key(self, sample: RawSample) -> tuple[int, int]:
        version, item, _ = sample[2]
        return version, int(self.tables[version].find_videos(item))

    def _get_video(self, sample: RawSample) -> _Video:
        """Return what is known of a sample's video. This takes no lock, so two threads may both work it out."""
        key = self._get_key(sample)
        if (video := self._videos.get(key)) is None:
            video = _Video(sample[1])
            newest = [(key, video), *self._videos.items()]
            totals = itertools.accumulate((kept.size for _, kept in newest), initial=0)
            self._videos = dict(entry for entry, total in zip(newest, totals, strict=False) if total < _KEPT_BYTES)
        return video

    def _allocate_clips(self, assets: list[AssetInfo], allocate: Allocate | None) -> Any:
        """Return one array for all the clips if they have one shape, and otherwise a list."""
        shapes = []
        for asset in assets:
            size = self.options.image_size or (asset["height"], asset["width"])
            shapes.append((len(asset["sampled_frames"]), *((*size, 3) if self._channels_last else (3, *size))))
        if len(set(shapes)) > 1:
            return [np.empty(shape, np.uint8) for shape in shapes]
        shape = (len(shapes), *shapes[0])
        return allocate(math.prod(shape)).reshape(shape) if allocate else np.empty(shape, np.uint8)

    def _decode_video(self, sample: RawSample, clips: list[tuple[AssetInfo, np.ndarray]]) -> None:
        """Fill the clips of one video, in one pass that decodes each of their frames once."""
        media, video = sample[0], self._get_video(sample)
        index = video.index = video.index or VideoIndex(media)
        places = defaultdict(list)
        for asset, clip in clips:
            for place, number in enumerate(asset["sampled_frames"]):
                places[number].append((asset, clip, place))
        wanted, facts = sorted(places), clips[0][0]
        size = self.options.image_size or (facts["height"], facts["width"])
        for number, (found, frame) in zip(wanted, index.decode(media, wanted), strict=True):
            if found != number:
                check_last_frame(found, number, facts["frames"])
                self._warn(_REPEATED)
            pixels = np.asarray(resize_frame(upright_frame(frame), size))
            for asset, clip, place in places[number]:
                clip[place] = pixels if self._channels_last else pixels.transpose(2, 0, 1)
                asset["sampled_frames"][place] = found

    def _list_annotations(self, sample: RawSample, frames: list[int]) -> list[Annotation]:
        video = self._get_video(sample)
        annotations = video.get_annotations(WHOLE_VIDEO)
        for index, frame in enumerate(frames):
            annotations += [annotation | {"frame_index": index} for annotation in video.get_annotations(frame)]
        if NO_FRAME in video.annotations:
            self._warn(_WITHOUT_FRAME)
        label_map = self.label_maps[sample[2][0]]
        return annotations if label_map is None else relabel(annotations, label_map)

    def _fit_labels(self, sample: RawSample, labels: Labels) -> Any:
        """Scale a clip's intrinsics to its pixels, and return its target or its scaled annotations."""
        metadata, _, asset, _ = labels
        annotations = self._list_annotations(sample, asset["sampled_frames"])
        if size := self.options.image_size:
            scale = size[1] / asset["width"], size[0] / asset["height"]
            fit_intrinsics(metadata, scale)
            if not self._targets:
                return [scale_annotation(annotation, *scale) for annotation in annotations]
        return self._build_target(self._targets, annotations, asset, None) if self._targets else annotations

    def _convert(self, clips: Any) -> Any:
        if self.options.decode == "pil":
            return [list(map(Image.fromarray, clip)) for clip in clips]
        return list(map(self.backend.from_numpy, clips)) if isinstance(clips, list) else self.backend.from_numpy(clips)
