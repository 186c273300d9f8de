# shellcheck shell=bash
# Sourced by the scripts: moves to the repository's root and provides their Python environment.

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit
root=$PWD
venv=$root/target/venv
# The tests look for what was built under target/, whatever the user's Cargo settings say.
export CARGO_TARGET_DIR=$root/target
export PATH=$venv/bin:$PATH
# The tests start Python thousands of times, and PyTorch is installed without compiled modules.
unset PYTHONDONTWRITEBYTECODE

say() {
    printf '\n== %s\n' "$*"
}

need() {
    command -v "$1" >/dev/null || {
        echo "${0##*/}: $1 is not installed; $2" >&2
        exit 1
    }
}

# Installs the named packages at their pinned versions, or "all" of them.
install_python_packages() {
    local pins=$root/tests/requirements.txt
    cmp -s "$pins" "$venv/installed.txt" && return
    need python3 "install Python 3.11 or newer"
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    local pip=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
    if [[ $1 == all ]]; then
        "${pip[@]}" --requirement "$pins"
        cp "$pins" "$venv/installed.txt"
    else
        "${pip[@]}" --constraint "$pins" "$@"
    fi
}

# PyTorch and the other frameworks get an environment of their own, since they pin NVIDIA's packages.
install_frameworks() {
    local place=$root/target/frameworks-venv pins
    pins=$(cat "$root"/tests/{frameworks,driver_programs}/requirements.txt)
    cmp -s - "$place/installed.txt" <<<"$pins" && return
    [[ -x $place/bin/python ]] || python3 -m venv --without-pip "$place"
    echo "$pins" >"$place/wanted.txt"
    "$venv/bin/python" -m pip --python "$place/bin/python" install --quiet --no-deps --no-compile \
        --disable-pip-version-check --requirement "$place/wanted.txt"
    mv "$place/wanted.txt" "$place/installed.txt"
}

frameworks_packages() {
    "$root/target/frameworks-venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
}

# Prints, one to a line, the flags for C++ that includes PyTorch's headers. Triton has the CUDA headers
# that the runtime's package lacks.
torch_compiler_flags() {
    local site
    site=$(frameworks_packages)
    printf '%s\n' -std=c++20 -isystem"$site"/{torch,nvidia/cu13,triton/backends/nvidia}/include
}

# Some tests of the command are skipped without these programs.
install_debian_tools() {
    local tools=$root/target/tools
    export PATH=$PATH:$tools/usr/bin
    hash tmux strace promtool ip 2>/dev/null && return
    {
        apt-get update -qq &&
            apt-get install -qq --no-install-recommends tmux strace iproute2 &&
            mkdir -p "$tools" &&
            # Unpacked for its promtool, because installing the package would start a server.
            (cd "$tools" && apt-get download -qq prometheus && dpkg -x prometheus_*.deb .)
    } >/dev/null || echo "could not install tmux, strace and promtool; their tests will be skipped" >&2
}

# NVIDIA's headers come with two of the pinned packages; they are never part of this repository.
export_header_folder() {
    CUDA_INCLUDE_DIR=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    export CUDA_INCLUDE_DIR=$CUDA_INCLUDE_DIR/nvidia/cu13/include
}

build_packages() {
    need cargo "install Rust with rustup"
    cargo build --release --locked "$@"
}

build_release() {
    build_packages --workspace
}

build_c_tests() {
    need cc "install a C compiler"
    cmake -S tests/c -B target/c-tests --log-level=WARNING -G Ninja \
        -DCUDA_INCLUDE_DIR="$CUDA_INCLUDE_DIR" >/dev/null
    cmake --build target/c-tests -- --quiet
}
