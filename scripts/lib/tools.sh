# shellcheck shell=bash
# Finds or installs the tools that the scripts need. Every installation is announced first.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/duly

# Debian installs servers in folders that are not on an ordinary user's PATH.
PATH=$PATH:/usr/sbin:/usr/libexec

say() {
  printf '\033[1m==> %s\033[0m\n' "$*" >&2
}

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

is_installed() {
  case $1 in
    php-redis) php -r 'exit(extension_loaded("redis") ? 0 : 1);' ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    # Check the system's Python, which gets the package, even if another comes first on the PATH.
    aiosmtpd) /usr/bin/python3 -c 'import aiosmtpd' ;;
    php-mysql) php -r 'exit(extension_loaded("pdo_mysql") ? 0 : 1);' ;;
    ruby-mysql2) ruby -e 'require "mysql2"' ;;
    postgres) command -v postgres || compgen -G '/usr/lib/postgresql/*/bin/postgres' ;;
    redis-server) command -v redis-server || command -v valkey-server ;;
    *) command -v "$1" ;;
  esac >/dev/null 2>&1
}

# The packages that hold a tool: package MANAGER TOOL
package() {
  case $1:$2 in
    apt-get:cc) echo build-essential ;;
    dnf:cc) echo gcc ;;
    apt-get:redis-server) echo redis-server ;;
    *:redis-server) echo redis ;;
    brew:mariadb-install-db) echo mariadb ;;
    *:mariadb-install-db) echo mariadb-server ;;
    dnf:postgres) echo postgresql-server ;;
    *:postgres) echo postgresql ;;
    apt-get:php | dnf:php) echo php-cli ;;
    dnf:php-redis) echo php-pecl-redis6 ;;
    apt-get:ab) echo apache2-utils ;;
    *:ab) echo httpd-tools ;;
    *:aiosmtpd) echo python3-aiosmtpd ;;
    apt-get:node | dnf:node) echo nodejs ;;
    dnf:php-mysql) echo php-mysqlnd ;;
    apt-get:tinyproxy) echo tinyproxy-bin ;;
    apt-get:sidekiq) echo ruby-sidekiq ;;
    *:promtool) echo prometheus ;;
    dnf:shellcheck) echo ShellCheck ;;
    *) echo "$2" ;;
  esac
}

# Installs those of the tools that are missing: need TOOL...
need() {
  local tool manager missing=() packages=() sudo=()
  for tool; do
    is_installed "$tool" || missing+=("$tool")
  done
  [ ${#missing[@]} -gt 0 ] || return 0

  for manager in apt-get dnf brew ''; do
    command -v "$manager" >/dev/null && break
  done
  [ -n "$manager" ] || die "install these with your package manager, then run this again: ${missing[*]}"
  for tool in "${missing[@]}"; do
    packages+=("$(package "$manager" "$tool")")
  done
  say "Installing with $manager: ${packages[*]}"
  [ "$(id -u)" -eq 0 ] || sudo=(sudo)
  case $manager in
    apt-get)
      "${sudo[@]}" apt-get update -qq
      "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --no-install-recommends "${packages[@]}"
      ;;
    dnf) "${sudo[@]}" dnf install -y "${packages[@]}" ;;
    brew) brew install "${packages[@]}" ;;
  esac >&2
}

# Makes a private conda-forge environment, unless it exists: conda_prefix FOLDER PACKAGE...
conda_prefix() {
  local prefix=$1 conda
  shift
  [ ! -e "$prefix/.complete" ] || return 0
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  say "Installing from conda-forge into $prefix: $*"
  rm -rf "$prefix"
  "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2 &&
    touch "$prefix/.complete"
}

wasm_target=wasm32-unknown-unknown

has_wasm_target() {
  [ -d "$(rustc --print target-libdir --target $wasm_target)" ]
}

# Runs a command with a Rust that has the wasm target: rustup's, or else conda-forge's.
with_wasm_target() {
  local prefix=$cache/rust-wasm
  if ! has_wasm_target && [ ! -e "$prefix/.complete" ] && command -v rustup >/dev/null; then
    say "Installing with rustup: $wasm_target"
    # Where downloads are blocked, rustup hangs rather than fails.
    if command -v timeout >/dev/null; then
      timeout 60 rustup target add $wasm_target
    else
      rustup target add $wasm_target
    fi >&2 || true
  fi
  if has_wasm_target; then
    "$@"
  elif conda_prefix "$prefix" rust=1.96.0 "rust-std-$wasm_target=1.96.0"; then
    PATH=$prefix/bin:$PATH RUSTC=$prefix/bin/rustc "$@"
  else
    die "Rust has no $wasm_target target: add it with rustup, or install micromamba"
  fi
}

cd "$root" || exit
