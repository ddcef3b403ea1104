"""A log's topics and messages, which are decoded only on request."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from curation.formats.logs.clouds import Cloud
from curation.formats.logs.contents import Calibration, Fix, Pose, Stamp, Transforms
from curation.formats.logs.pictures import Picture
from scenebox.errors import InvalidInput

Kind = Literal["image", "cloud", "calibration", "transforms", "pose", "gps"]
Content = Picture | Cloud | Calibration | Transforms | Pose | Fix


class Decoder(ABC):
    """Decodes the messages of one topic. Both methods raise `InvalidInput` for a message that cannot be used."""

    kind: Kind

    @abstractmethod
    def read_stamp(self, data: memoryview) -> Stamp: ...

    @abstractmethod
    def decode(self, data: memoryview) -> Content: ...


@dataclass(frozen=True, eq=False, slots=True)
class Topic:
    name: str
    type: str
    encoding: str
    """This tells how messages are serialized, as "ros1", "cdr" or "protobuf"."""
    decoder: Decoder | None

    @property
    def kind(self) -> Kind | None:
        """Return what the messages hold, or None if their type is not read."""
        return self.decoder.kind if self.decoder else None

    def get_decoder(self) -> Decoder:
        if self.decoder is None:
            how = "" if self.encoding in ("ros1", "cdr") else f" in the encoding {self.encoding!r}"
            raise InvalidInput(f"The type {self.type or 'without a name'}{how} is not read.")
        return self.decoder


@dataclass(slots=True)
class Message:
    """One message as the log holds it. Its data keeps the whole chunk in memory."""

    topic: Topic
    log_time: int
    data: memoryview

    def read_stamp(self) -> Stamp:
        """Return the message's own time and coordinates, which is quicker than decoding it."""
        return self.topic.get_decoder().read_stamp(self.data)

    def decode(self) -> Content:
        """Return what the topic's kind says, or raise `InvalidInput` with the reason."""
        return self.topic.get_decoder().decode(self.data)
