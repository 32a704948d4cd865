"""The largest or smallest k values of each row of a matrix, in order, ties to the lower column."""

from ferrule.ops.common.dispatch import dispatch
from ferrule.ops.top_k.cpu import CpuSelection
from ferrule.ops.top_k.gpu import GpuSelection

selection_for = dispatch(CpuSelection, GpuSelection)
