"""Prints the UUID of each GPU in the order of CUDA's ordinals.

It runs as its own process because it loads the driver, which can hang or crash.
"""

import ctypes
import sys
import uuid


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")
    count, device, raw = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        sys.exit(f"the CUDA driver failed with error {status}")
    for ordinal in range(count.value):
        status = driver.cuDeviceGet(ctypes.byref(device), ordinal)
        if status := status or driver.cuDeviceGetUuid(raw, device):
            sys.exit(f"the CUDA driver failed with error {status}")
        print(f"GPU-{uuid.UUID(bytes=raw.raw)}")


if __name__ == "__main__":
    main()
