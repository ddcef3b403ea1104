"""MOTChallenge's sequences: a folder with numbered images in `img1`, and `seqinfo.ini`, `gt/gt.txt` or `det/det.txt`.

Their labels have a reader of their own.
"""

import configparser
import re
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from curation.formats.media import without_media_suffix
from curation.formats.readers.mot import SEQUENCE_INFO
from curation.indexing.folders import get_folder
from curation.indexing.index_run import IndexRun
from curation.indexing.layouts.base import Layout, Listing, Member
from curation.indexing.layouts.names import Drive
from curation.indexing.links import FolderLinks
from curation.indexing.models import AuxiliaryFile
from scenebox.errors import InvalidInput

_SENSOR = "camera"
_USUAL_FOLDER = "img1"
_LAST_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,9}$")
_RATE = re.compile(r"[0-9]{1,6}(?:[./][0-9]{1,20})?")
_MIN_RATE = Fraction(1, 1_000)


class MotLayout(Layout):
    """Its folder is that of one sequence, and gives it its name."""

    name = AuxiliaryFile.MOT_SEQUENCE

    @classmethod
    def find(cls, run: IndexRun, listing: Listing) -> Iterator[str]:
        with_info = {folder for folder, names in listing.items() if SEQUENCE_INFO in names}
        if with_info:
            cls.claim(run.project.auxiliary_files.filter(uri__in=[folder + SEQUENCE_INFO for folder in with_info]))
        with_rows = {
            get_folder(folder[:-1])
            for folder, names in listing.items()
            if any(folder.endswith(f"/{kind}/") and f"{kind}.txt" in names for kind in ("gt", "det"))
        }
        yield from sorted(with_info | with_rows)

    def get_folders(self) -> list[str]:
        targets = [target for _, target in FolderLinks(self.run.project, self.folder).find_inside(self.folder)]
        return [self.folder, *targets]

    def read(self, part: Any) -> None:
        files = list(self.get_files(self.folder).filter(uri=self.folder + SEQUENCE_INFO))
        images, rate, used = _USUAL_FOLDER, None, []
        for file in files:
            with self.noting(file) as notes:
                images, rate = _read_info(self.decode(file, self.run.read(file)), notes)
                used.append(file.pk)
        folder = FolderLinks(self.run.project, self.folder).resolve(f"{self.folder}{images}/")
        assets = [each for each in self.iter_assets(folder) if each.type == "image" and get_folder(each.uri) == folder]
        for file in files if not assets else ():
            self.notes[file.pk].append(f"No indexed image lies in {images[:100]} beside it.")
        numbers = {asset: _LAST_NUMBER.search(without_media_suffix(asset.uri)) for asset in assets}
        steps = {asset: int(number[0]) for asset, number in numbers.items() if number}
        unnumbered = [asset for asset in assets if asset not in steps and not asset.is_absent]
        self.report((asset.uri, "Its name ends in no frame's number, so it is in no sequence.") for asset in unnumbered)
        # The steps are the annotations' frames, which count from 0 where the images count from 1.
        first = min([1, *steps.values()])
        members = []
        for asset, number in steps.items():
            timestamp = round((number - first) * 10**9 / rate) if rate else None
            members.append(Member(asset, {"sensor": _SENSOR, "step": number - first, "timestamp": timestamp}))
        parent = get_folder(self.folder[:-1])
        self.write([(Drive(self.folder[len(parent) : -1], parent), members)])
        self.save_outcome(files, used if members else [])


def _read_info(text: str, notes: list[str]) -> tuple[str, Fraction | None]:
    """Return the name of the images' folder, and the frames a second if they are known."""
    parser = configparser.ConfigParser(interpolation=None, strict=False, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string("\n".join(map(str.strip, text.replace("\0", "").splitlines())))
        info = next(parser[name] for name in parser.sections() if name.lower() == "sequence")
    except (configparser.Error, StopIteration):
        raise InvalidInput("It must have a line [Sequence], and then lines such as frameRate=30.") from None
    rate, given = None, info.get("frameRate", "").strip("\"'").replace(",", ".")
    if _RATE.fullmatch(given) and not re.search("/0+$", given) and Fraction(given) >= _MIN_RATE:
        rate = Fraction(given)
    elif given:
        notes.append(f"Its frameRate {given[:40]!r} is not a number of frames a second, so there are no timestamps.")
    return info.get("imDir", "").strip("\"'/") or _USUAL_FOLDER, rate
