"""A radius search that skips pairs by proof: rows lie in lists, and visit only the lists nearby."""

from typing import Any, cast

from ferrule.ops.common.dispatch import for_device
from ferrule.ops.duplicates.cpu import CpuLists
from ferrule.ops.duplicates.gpu import GpuLists
from ferrule.ops.duplicates.lists import Lists
from ferrule.ops.duplicates.plan import Speeds
from ferrule.runtime import Stream

__all__ = ["CpuLists", "GpuLists", "lists_for", "speeds_for"]


def lists_for(stream: Stream) -> type[Lists[Any]]:
    kind: Any = for_device(stream, cpu=CpuLists, gpu=GpuLists)
    return cast(type[Lists[Any]], kind)


def speeds_for(stream: Stream, width: int) -> Speeds:
    return lists_for(stream).SPEEDS.at_width(width)
