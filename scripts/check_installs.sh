#!/usr/bin/env bash
# Installs the committed Boxwood from a wheel and from git, outside the checkout, and uses each install.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH
"${PYTHON:-python3}" -m pip wheel --quiet --no-deps --wheel-dir wheel "git+file://$repository"

install() {
    rm -rf venv
    "${PYTHON:-python3}" -m venv venv
    venv/bin/pip install --quiet "boxwood$1 @ $source"
    echo "== boxwood$1 from $source"
}
lacks_torch() { venv/bin/python -c 'import importlib.util as u; assert not u.find_spec("torch")'; }

for source in "file://$(echo "$scratch"/wheel/*.whl)" "git+file://localhost$repository"; do
    rm -rf demo ./*.boxwood ./*.onnx ./*.csv
    install ""
    lacks_torch
    venv/bin/boxwood demo --out demo
    venv/bin/boxwood detect demo/coins --model demo/coins.boxwood --out boxes.csv | grep 'Found [1-9]'

    install "[neural]"
    venv/bin/boxwood train demo/coins --steps 100 --out network.boxwood
    venv/bin/boxwood export network.boxwood network.onnx

    install "[onnx]"
    lacks_torch
    venv/bin/boxwood eval demo/coins --model network.onnx
done
