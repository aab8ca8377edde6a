# BUILD files for locked conda packages.
exports_files(glob(["*.BUILD"]))
