exports_files(["series"])
