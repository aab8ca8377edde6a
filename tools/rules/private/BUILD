exports_files([
    "compile_main.py.in",
    "make_wheel.py",
    "python_launcher.sh",
    "test_main.py",
])
