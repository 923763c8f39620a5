#!/usr/bin/env bash
# Installs the committed Boxwood from a wheel and from git, outside the checkout, and uses each install.
# With the argument run-only, it checks only the run-only installs and the Dockerfile.
set -euo pipefail
repository=$(cd "$(dirname "$0")/.." && pwd)
golden=$repository/tests/golden
python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE  # the sizes after use include compiled modules

# Installs a requirement, with any further options of pip, into a new environment without pip itself.
install() {
    rm -rf venv
    "$python" -m venv --without-pip venv
    "$python" -m pip --python venv/bin/python install --quiet "$@"
    echo "== $1: $(megabytes) MB"
}
megabytes() { echo $(($(du -sk venv | cut -f1) * 1024 / 1000000)); }
lacks_torch() { venv/bin/python -c 'import importlib.util as u; assert not u.find_spec("torch")'; }
finds_objects() { venv/bin/boxwood detect "$1" --model "$2" --out boxes.csv "${@:3}" | grep 'Found [1-9]'; }
# Runs a command that must fail, and must say to install the package that the first argument names.
asks_for() {
    if venv/bin/boxwood "${@:2}" 2>error.txt; then return 1; fi
    grep "Run: pip install.* $1" error.txt
}

check_run_only() {
    local source="git+file://localhost$repository#subdirectory=run-only" scene=$golden/v1/scene.png
    touch clip.mp4

    install "boxwood-run[networks] @ $source" --no-compile
    finds_objects "$scene" "$golden/v2/anchor-free.boxwood" --draw drawn --crop crops --counts counts.csv
    finds_objects "$scene" "$golden/v2/mask-rcnn.boxwood" --set tile=128 --set overlap_of=smaller
    finds_objects "$scene" "$golden/v1/anchor-free.onnx"
    venv/bin/boxwood classify "$golden/v1/portrait.png" --model "$golden/v2/cnn.boxwood" | grep target
    venv/bin/boxwood info "$golden/v1/rcnn.boxwood" | grep 'Method: *rcnn'
    venv/bin/boxwood detect "$scene" --draw blurred --blur | grep 'scene.png: nothing'
    asks_for numba detect "$scene" --model people
    asks_for av detect clip.mp4 --model "$golden/v2/anchor-free.boxwood"
    echo "After use: $(megabytes) MB"
    [ "$(megabytes)" -le 200 ]

    install "boxwood-run[sliding] @ $source" --no-compile
    finds_objects "$scene" "$golden/v1/acf.boxwood" --draw drawn
    finds_objects "$scene" "$golden/v1/ldcf.boxwood"
    finds_objects "$scene" "$golden/v1/hog-svm.boxwood"
    asks_for onnxruntime detect "$scene" --model "$golden/v2/anchor-free.boxwood"
    echo "After use: $(megabytes) MB"
    [ "$(megabytes)" -le 350 ]

    install "boxwood-run[anomalies,opencv,sliding,video] @ $source" --no-compile
    lacks_torch
    venv/bin/boxwood inspect "$golden/v2/plate.png" --model "$golden/v2/patchcore.boxwood" --draw heat | grep defective
    venv/bin/boxwood classify "$golden/v2/square.mp4" --model "$golden/v2/two-stream.boxwood" | grep ': up'
    venv/bin/boxwood track "$golden/v2/square.mp4" --model people --line 32,0,32,63 --draw tracks | grep '24 frames'
}

check_full() {
    rm -rf demo ./*.boxwood ./*.onnx ./*.csv
    install "boxwood[neural] @ $1"
    venv/bin/boxwood demo --out demo
    venv/bin/boxwood train demo/coins --steps 100 --out network.boxwood
    venv/bin/boxwood export network.boxwood network.onnx

    install "boxwood @ $1"
    lacks_torch
    venv/bin/boxwood demo --out base
    finds_objects base/coins base/coins.boxwood
    finds_objects demo/coins network.boxwood
    venv/bin/boxwood eval demo/coins --model network.onnx
}

check_run_only
"$python" "$repository/scripts/check_dockerfile.py"
if [ "${1:-}" != run-only ]; then
    "$python" -m pip wheel --quiet --no-deps --wheel-dir wheel "git+file://$repository"
    check_full "file://$(echo "$scratch"/wheel/*.whl)"
    check_full "git+file://localhost$repository"
fi
