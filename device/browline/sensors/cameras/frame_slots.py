"""Shared-memory frame buffers. The camera process writes a slot, and the reader process frees it."""

import mmap
import os
import weakref

import numpy as np

from browline.samples import FRAME_SIZE, Image

SLOT_COUNT = 64  # pages are allocated on first write, and the lowest free slot is used first
RESERVED_SLOT_COUNT = 8
FRAME_SHAPE = (FRAME_SIZE[1], FRAME_SIZE[0], 3)
SLOT_BYTES = FRAME_SHAPE[0] * FRAME_SHAPE[1] * FRAME_SHAPE[2]
FREE, IN_USE = b"\0", b"\1"


class FrameSlots:
    """The first page has one state byte per slot. Only the writer sets it, and only the reader clears it."""

    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, mmap.PAGESIZE + SLOT_COUNT * SLOT_BYTES)
        self._memory = mmap.mmap(descriptor, 0)

    def write_frame(self, pixels: Image) -> int | None:
        """Copy `pixels` into a free slot and return its index, or None if all slots are in use."""
        slot = self._memory.find(FREE, 0, SLOT_COUNT)
        if slot < 0:
            return None
        self._get_array(slot)[:] = pixels
        self._set_state(slot, IN_USE)
        return slot

    def borrow_frame(self, slot: int) -> Image:
        """Return the pixels of `slot`. They stay valid while the array or any view of it is referenced."""
        pixels = self._get_array(slot)
        if (
            slot >= SLOT_COUNT - RESERVED_SLOT_COUNT
        ):  # copy, so that a consumer that retains frames cannot exhaust the slots
            pixels = pixels.copy()
            self._set_state(slot, FREE)
        else:
            weakref.finalize(pixels, self._set_state, slot, FREE)
        return pixels

    def _get_array(self, slot: int) -> Image:
        return np.ndarray(FRAME_SHAPE, np.uint8, self._memory, mmap.PAGESIZE + slot * SLOT_BYTES)

    def _set_state(self, slot: int, state: bytes) -> None:
        self._memory[slot] = state[0]
