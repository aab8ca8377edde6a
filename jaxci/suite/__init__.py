"""Running a pytest suite in workers that may crash, hang or poison their backend."""
