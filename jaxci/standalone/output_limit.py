"""Keeps a test that prints without end from filling the disk."""

import posix

_KEPT_BYTES = 1 << 20
_TRIM_ABOVE_BYTES = 8 << 20
_PUNCH_HOLE = 0x03  # FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE


def disk_bytes() -> int:
    """The space that standard output takes. That is 0 unless it is a file."""
    return posix.fstat(1).st_blocks * 512


def free_middle() -> None:
    """Frees the disk space of all but the ends of a large output. Writers notice nothing."""
    if disk_bytes() > _TRIM_ABOVE_BYTES:
        import ctypes

        length = posix.fstat(1).st_size - 2 * _KEPT_BYTES
        ctypes.CDLL(None).fallocate(1, _PUNCH_HOLE, *map(ctypes.c_long, (_KEPT_BYTES, length)))


def keep_start() -> None:
    posix.ftruncate(1, _KEPT_BYTES)
    posix.lseek(1, _KEPT_BYTES, 0)
