"""Writes a wheel with one module and one command."""

import zipfile

INFO = "greeter-1.2.dist-info"
FILES = {
    "greeter.py": "import sys\ndef main(): print('hello,', sys.argv[1])\n",
    f"{INFO}/METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1.2\n",
    f"{INFO}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    f"{INFO}/entry_points.txt": "[console_scripts]\ngreet = greeter:main\n",
}

with zipfile.ZipFile("greeter-1.2-py3-none-any.whl", "w") as wheel:
    for name, text in FILES.items():
        wheel.writestr(name, text)
    record = f"{INFO}/RECORD"
    wheel.writestr(record, "".join(f"{name},,\n" for name in [*FILES, record]))
