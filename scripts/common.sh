# What the scripts share. It is sourced, and moves to the project's root.
# shellcheck shell=bash disable=SC2034
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

build=${BUILD_DIR:-build}
data=${XDG_DATA_HOME:-${HOME:?neither HOME nor XDG_DATA_HOME is set}/.local/share}/kstamp
# A Python environment of the project's own, since a distribution's refuses pip.
tools=$data/tools
# The formatter's output and the linter's findings change from version to version.
llvm_version=14
# Without this, ccache leaves out every file that uses a precompiled header.
export CCACHE_SLOPPINESS=pch_defines,time_macros

say() { echo "$(basename "$0"): $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# The path of a tool: the one that scripts/setup installed, else the system's.
tool() { command -v "$tools/bin/$1" || command -v "$1-$llvm_version" || command -v "$1"; }

# The first compiler that is new enough: g++ 12 or clang 14. CXX, where set, is the only candidate.
find_compiler() {
  local candidate candidates=(c++ g++-14 g++-13 g++-12 clang++)
  [[ -z ${CXX:-} ]] || candidates=("$CXX")
  for candidate in "${candidates[@]}"; do
    if printf '#include <span>\n#if __GNUC__ < 12 && __clang_major__ < 14\n#error\n#endif\n' |
      $candidate -std=c++20 -x c++ -E - &>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  return 1
}

# configure [MESON OPTION...]
configure() {
  [[ ! -f $build/build.ninja ]] || return 0
  local compiler
  compiler=$(find_compiler)
  if [[ -z ${CXX:-} ]] && have ccache; then compiler="ccache $compiler"; fi
  CXX=$compiler "$(tool meson)" setup "$build" "$@"
}

# Prints the comment at the top of the script if it was asked for.
offer_help() {
  [[ ${1:-} == -h || ${1:-} == --help ]] || return 0
  sed -n '2,/^[^#]/s/^# \?//p' "scripts/$(basename "$0")"
  exit 0
}
