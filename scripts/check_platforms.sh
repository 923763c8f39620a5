#!/usr/bin/env bash
# Runs a wheel of this checkout on Linux x86-64, on Windows Python under Wine and on 64-bit Arm under
# QEMU, and compares the answers. Emulation shows that results are right, and nothing about speed.
#
#     scripts/check_platforms.sh FOLDER [--platform windows|arm]... [--check NAME]...
#
# FOLDER keeps the Pythons, the dependencies and the compiled kernels for the next run. Delete it to get
# newer dependencies. This needs Debian 12 on x86-64, micromamba, and these Debian packages:
# wine wine64 gcc-mingw-w64-x86-64-win32 qemu-user-static mmdebstrap
set -euo pipefail
scripts=$(cd "$(dirname "$0")" && pwd)
repository=$(dirname "$scripts")
mkdir -p "${1:?Name a folder to work in.}"
cd "$1"
shift
python=$PWD/venv/bin/python
unset PYTHONPATH PYTHONDONTWRITEBYTECODE

# Runs a set-up function unless an earlier run finished it.
once() {
    if [ ! -e "$1.done" ]; then
        "$1"
        touch "$1.done"
    fi
}

set_up_pip() {
    "${PYTHON:-python3}" -m venv venv
    # An older pip ignores --python-version in requirements, and so takes old packages for Windows.
    "$python" -m pip install --quiet --upgrade pip
}

set_up_windows() {
    mkdir -p windows
    CONDA_SUBDIR=win-64 micromamba create --yes --quiet --prefix "$PWD/windows/python" \
        --platform win-64 --channel conda-forge python=3.12
    WINEPREFIX=$PWD/windows/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=" wine winecfg -v win10
    # Wine 8 lacks WMI's queries, and the random numbers that Rust libraries such as safetensors ask for.
    rm -f windows/python/DLLs/_wmi.pyd
    x86_64-w64-mingw32-gcc -shared -o windows/wine/drive_c/windows/system32/bcryptprimitives.dll \
        -x c - -ladvapi32 <<'END'
#include <windows.h>
BOOLEAN NTAPI SystemFunction036(PVOID, ULONG);
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE data, SIZE_T size) { return SystemFunction036(data, size); }
END
}

set_up_arm() {
    mkdir -p arm
    rm -rf arm/root
    # Debian's own entry among this machine's apt sources
    apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' 'Origin: Debian' 'Codename: bookworm' |
        sort -u | mmdebstrap --quiet --variant=extract --arch=arm64 --include=python3,libstdc++6,libgomp1 \
        --aptopt='Acquire::Check-Valid-Until "false"' bookworm arm/root -
    # A Raspberry Pi 5's core. With -0 this launcher is sys.executable, so child processes are emulated too.
    cat >arm/python <<'END'
#!/bin/sh
root=$(dirname "$0")/root
export PYTHONHOME="$root/usr" OPENBLAS_CORETYPE=ARMV8
exec qemu-aarch64-static -cpu cortex-a76 -L "$root" -0 "$0" "$root/usr/bin/python3.11" "$@"
END
    chmod +x arm/python
    # QEMU 7 shows the host's x86 cpuinfo unless the root has one, and ONNX Runtime crashes on that.
    mkdir -p arm/root/proc
    for core in $(seq 0 $(($(nproc --all) - 1))); do
        printf '%s\t: %s\n' processor "$core" 'CPU implementer' 0x41 'CPU architecture' 8 \
            'CPU variant' 0x4 'CPU part' 0xd0b 'CPU revision' 1
        echo
    done >arm/root/proc/cpuinfo
}

# Installs the wheel in a site folder, with any further arguments of pip. The dependencies are installed
# again only when the wheel's list of them has changed.
install() {
    local pip=("$python" -m pip install --quiet --no-compile --only-binary :all: --target "$1" --upgrade)
    if ! cmp --silent wheel/requirements "$1/requirements"; then
        rm -rf "$1"
        "${pip[@]}" "${@:2}" "${wheel}[serve]"
        cp wheel/requirements "$1"
    else
        "${pip[@]}" --no-deps "$wheel"
    fi
}

is_wanted() { [[ " ${arguments[*]} " != *" --platform "* || " ${arguments[*]} " == *" --platform $1 "* ]]; }
arguments=("$@")

once set_up_pip
rm -rf wheel
"$python" -m pip wheel --quiet --no-deps --wheel-dir wheel "$repository"
wheel=$(echo "$PWD"/wheel/*.whl)
"$python" -c 'import sys, importlib.metadata as m; print(*next(m.distributions(path=sys.argv[1:])).requires)' \
    "$wheel" >wheel/requirements

install x86/site
if is_wanted windows; then
    once set_up_windows
    # pip reads environment markers as on this machine, so it misses what only Windows needs.
    install windows/python/Lib/site-packages --platform win_amd64 --python-version 3.12 colorama
fi
if is_wanted arm; then
    once set_up_arm
    install arm/site --python-version 3.11 --platform manylinux2014_aarch64 \
        --platform=manylinux_2_{24,26,27,28,31,34}_aarch64
fi
PYTHONPATH=$PWD/x86/site exec "$python" -S "$scripts/check_platforms.py" "$PWD" "$@"
