# shellcheck shell=bash
# The set-up that examples/demo, tests/run and .ci/run share. Source it from the repository's root.

build_dir=${COPPICE_BUILD_DIR:-build}
read -ra cxx <<<"${CXX:-c++}"

has_command() { command -v "$1" >/dev/null; }

has_header() {
  has_command "${cxx[0]}" &&
    printf '#if !__has_include(<%s>)\n#error\n#endif\n' "$1" |
    "${cxx[@]}" -x c++ -E - >/dev/null 2>&1
}

# Whether the system has what this Debian package gives, however it got there.
is_present() {
  case $1 in
    g++) has_command "${cxx[0]}" ;;
    ninja-build) has_command ninja ;;
    iproute2) has_command ip ;;
    nftables) PATH=$PATH:/usr/sbin has_command nft ;;
    python3-pytest) has_command pytest-3 || has_command pytest ;;
    python3-venv) python3 -c 'import ensurepip' 2>/dev/null ;;
    libboost-dev) has_header boost/asio.hpp ;;
    libtomlplusplus-dev) pkg-config --exists tomlplusplus 2>/dev/null ;;
    libpugixml-dev) pkg-config --exists pugixml 2>/dev/null ;;
    libyaml-dev) pkg-config --exists yaml-0.1 2>/dev/null ;;
    libssl-dev) pkg-config --exists openssl 2>/dev/null ;;
    libxxhash-dev) pkg-config --exists libxxhash 2>/dev/null ;;
    libcli11-dev) has_header CLI/CLI.hpp ;;
    doctest-dev) has_header doctest/doctest.h ;;
    nlohmann-json3-dev) has_header nlohmann/json.hpp ;;
    *) has_command "$1" || dpkg-query -W -f '${Status}' "$1" 2>/dev/null | grep -q 'ok installed' ;;
  esac
}

# Installs those of the Debian packages that are missing, or lists them and fails.
need() {
  local package missing=() as_root=()
  for package; do is_present "$package" || missing+=("$package"); done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  if ! has_command apt-get || ! has_command "${as_root[0]:-apt-get}"; then
    echo "Install these, or your system's equivalents, and run this again: ${missing[*]}" >&2
    return 1
  fi
  echo "Installing ${missing[*]}"
  "${as_root[@]}" .ci/install-packages "${missing[@]}"
}

need_to_build() {
  need g++ meson ninja-build pkg-config libboost-dev libtomlplusplus-dev libpugixml-dev \
    libyaml-dev libssl-dev libcli11-dev nlohmann-json3-dev libxxhash-dev "$@"
}

need_to_test() {
  need_to_build doctest-dev python3-pytest iproute2
  # Elsewhere the tests that need these say that they skipped.
  if has_command apt-get; then need libfabric-dev libucx-dev nftables tcpdump rsync; fi
}

# Sets up the build folder with these Meson options, and shows Meson's output only if it fails.
configure() {
  local output again=()
  [[ ! -f $build_dir/build.ninja ]] || again=(--reconfigure)
  output=$(meson setup "${again[@]}" "$@" "$build_dir" 2>&1) || {
    echo "$output" >&2
    return 1
  }
}
