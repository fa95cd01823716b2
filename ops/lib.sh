# shellcheck shell=bash
# Set-up for the scripts in ops/ and .ci/. Sourcing it moves to the root of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

cache=${XDG_CACHE_HOME:-$HOME/.cache}
# The release that the `rocksdb` crate bundles.
rocksdb_version=11.8.1
# Debian puts servers in /usr/sbin, where only root's PATH looks.
export PATH=$PATH:$HOME/.cargo/bin:/usr/sbin:$cache/gpuledger/bin

say() { echo "gpuledger: $*" >&2; }
fail() { say "$@" && exit 1; }
has() { command -v "$1" >/dev/null; }
as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# Installs those of the named Debian packages that are missing.
install_packages() {
  if ! has apt-get; then
    say "this is not Debian or Ubuntu, so the equivalents of these must be installed: $*"
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# need_program NAME [PACKAGE]: takes one program out of a Debian package, without installing the package,
# which would start a service.
need_program() {
  local name=$1 package=${2:-$1} unpacked
  ! has "$name" || return 0
  has apt-get || fail "install $name, then run this again"
  say "unpacking $name into $cache/gpuledger/bin"
  as_root apt-get update -qq
  # Newer releases give some programs a package of their own.
  [[ -z $(apt-cache show "$name" 2>/dev/null) ]] || package=$name
  unpacked=$(mktemp -d)
  (cd "$unpacked" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package" && dpkg-deb --extract ./*.deb .)
  install -D "$unpacked"/usr/*bin/"$name" "$cache/gpuledger/bin/$name"
  rm -r "$unpacked"
}

# What a plain `cargo build` needs.
need_compilers() {
  has cargo || fail "install Rust from https://rustup.rs, then run this again"
  install_packages g++ libclang-dev
}

# Points cargo at conda-forge's RocksDB where that can be had, since compiling it takes half a CPU-hour.
# GPULEDGER_ROCKSDB=source compiles it anyway.
prepare_build() {
  need_compilers
  local lib=$cache/rocksdb-$rocksdb_version/lib conda
  if [[ ${GPULEDGER_ROCKSDB:-} != source ]]; then
    for conda in micromamba mamba conda; do
      if [[ ! -e $lib/librocksdb.so ]] && has "$conda"; then
        say "fetching RocksDB $rocksdb_version from conda-forge"
        "$conda" create -q -y -p "${lib%/lib}" --override-channels -c conda-forge "rocksdb=$rocksdb_version" >&2 ||
          say "$conda could not fetch it"
      fi
    done
    if [[ -e $lib/librocksdb.so ]]; then
      local rpath="-C link-arg=-Wl,-rpath,$lib"
      export ROCKSDB_LIB_DIR=$lib
      [[ ${RUSTFLAGS:-} == *"$rpath"* ]] || export RUSTFLAGS=${RUSTFLAGS:+$RUSTFLAGS }$rpath
      return
    fi
  fi
  say "RocksDB is compiled from source: about 28 CPU-minutes, the first time only." \
    "With micromamba or conda installed, a ready build is used instead."
}

# What the console's checks need. Building and running it need none of this.
prepare_console() {
  has npm || fail "install Node.js 26 from https://nodejs.org, then run this again"
  has "${CHROMIUM:-chromium}" || install_packages chromium fonts-dejavu-core
  local console=services/server/console
  [[ $console/node_modules/.package-lock.json -nt $console/package-lock.json ]] ||
    npm --prefix "$console" ci --ignore-scripts --no-audit --no-fund >&2
}
