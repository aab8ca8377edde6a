exports_files([
    "make_wheel.py",
    "python_launcher.sh",
    "test_main.py",
])
