"""A radius search that skips pairs by proof: rows lie in lists, and visit only the lists nearby."""

from typing import Any

from ferrule.ops.common.dispatch import for_device
from ferrule.ops.duplicates.cpu import CpuLists
from ferrule.ops.duplicates.gpu import GpuLists
from ferrule.ops.duplicates.lists import Lists
from ferrule.runtime import Stream

__all__ = ["CpuLists", "GpuLists", "lists_for"]


def lists_for(stream: Stream) -> type[Lists[Any]]:
    return for_device(stream, cpu=CpuLists, gpu=GpuLists)
