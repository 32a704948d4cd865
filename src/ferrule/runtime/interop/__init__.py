"""Sharing memory, streams and budgets with other libraries.

Its way into the layers below is `state_of`, `device_state_of` and the functions of `array.py`.
"""

from ferrule.runtime.interop.allocator import Allocator
from ferrule.runtime.interop.binding import Binding
from ferrule.runtime.interop.borrowing import borrow, card_of
from ferrule.runtime.interop.packing import device_matrix, first_columns, pack

__all__ = ["Allocator", "Binding", "borrow", "card_of", "device_matrix", "first_columns", "pack"]
