# shellcheck shell=bash
# Installs packages and builds. Sourced by the other scripts; everything it prints goes to stderr.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
build=${PSRUN_BUILD_DIR:-$root/build}

# shellcheck disable=SC2034  # Read by the scripts that source this one.
{
  frameworks=${PSRUN_FRAMEWORKS:-$HOME/.cache/psrun-ci/frameworks}
  build_packages=(g++ cmake ninja-build pkgconf libboost-dev libboost-filesystem-dev
    libboost-program-options-dev libzmq3-dev cppzmq-dev libsodium-dev libspdlog-dev
    nlohmann-json3-dev libyaml-cpp-dev zlib1g-dev libpmix-dev)
  test_packages=(libgtest-dev python3-pytest python3-pytest-timeout python3-pytest-xdist python3-zmq
    make iproute2 nftables procps tmux liblinear-tools python3-yaml python3-numpy)
}

is_debian() { command -v dpkg-query >/dev/null && command -v apt-get >/dev/null; }

install_packages() {
  is_debian || return 0
  local missing=() installed package as_root=()
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)
  for package; do
    grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "psrun: packages are missing. As root, run: apt-get install ${missing[*]}"
      return 125
    fi
    as_root=(sudo)
  fi
  echo "psrun: installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq </dev/null
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" </dev/null
} >&2

# configure [CMAKE_ARGUMENT...]
configure() {
  local generator=()
  if [[ ! -f $build/CMakeCache.txt ]] && command -v ninja >/dev/null; then generator=(-G Ninja); fi
  if ! cmake -S "$root" -B "$build" "${generator[@]}" --log-level=WARNING "$@"; then
    echo "psrun: it needs a C++20 compiler, CMake 3.22, pkg-config, Boost (Process, Filesystem,"
    echo "Program_options), ZeroMQ, cppzmq, libsodium, spdlog, nlohmann-json, yaml-cpp and zlib;"
    echo "its tests need GoogleTest, pytest with xdist and timeout, and pyzmq."
    echo "Debian calls them: ${build_packages[*]} ${test_packages[*]}"
    return 125
  fi
} >&2

# Nodes that start together from one checkout must not build on top of each other.
lock_build() {
  mkdir -p "$build"
  exec 9>"$build/.lock"
  if command -v flock >/dev/null; then flock 9; fi
}

unlock_build() { exec 9>&-; }

compile() {
  cmake --build "$build" --parallel "$(nproc)" "$@" </dev/null | sed -u '/^ninja: no work to do/d;/Re-checking globbed/d'
} >&2
