"""`pin_memory` reaches into every container that `DataLoader` reaches into. Stand-ins for tensors need no GPU."""

import collections
import contextlib
import dataclasses
import types

import pytest
import torch
from torch.utils.data._utils.pin_memory import pin_memory as pin_as_dataloader

from tests.support.store import numbered_samples

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Pinnable:
    is_pinned: bool = False

    def pin_memory(self):
        return Pinnable(is_pinned=True)


class Encoding(collections.UserDict):
    """A mapping with an attribute and a constructor of its own, as the batches of Hugging Face's processors are."""

    def __init__(self, data, name):
        super().__init__(data)
        self.name = name


def make_containers(_):
    item = Pinnable()
    return [
        collections.OrderedDict(b=item, a=[item, "text", b"bytes", None, 1.5]),
        collections.defaultdict(list, a=item),
        Encoding({"a": {"b": item}}, name="kept"),
        types.MappingProxyType({"a": item}),
        collections.UserList([item]),
        collections.deque([item], maxlen=3),
        Pair(item, Pair(1, item)),
    ]


@pytest.fixture
def pretend_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "device", lambda _: contextlib.nullcontext())


def test_containers_are_pinned_and_keep_their_types(store, pretend_gpu):
    [batch] = store.pack(numbered_samples(1)).pytorch_dataloader(collate_fn=make_containers, pin_memory=True)
    expected = pin_as_dataloader(make_containers(None))
    assert batch == expected != make_containers(None)
    assert list(map(type, batch)) == list(map(type, make_containers(None)))
    assert (batch[1].default_factory, batch[2].name, batch[5].maxlen) == (list, "kept", 3)
