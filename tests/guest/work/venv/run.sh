# shellcheck shell=sh
# Makes a virtual environment, installs a wheel with pip, uses it, and removes it.
set -eu
python3 "$SOURCE/make_wheel.py"
python3 -m venv env
env/bin/pip install --quiet --no-index --disable-pip-version-check greeter-1.2-py3-none-any.whl
env/bin/greet wheel
env/bin/python -c 'import importlib.metadata as m; print(m.version("greeter"))'
find env -name 'greeter.*.pyc' | wc -l
env/bin/pip uninstall --quiet --yes greeter
find env -name 'greet*' | wc -l
