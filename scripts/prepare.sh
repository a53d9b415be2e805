# Sourced with $root set. Finds Node, as $node, and brings node_modules and dist up to date.

fail() {
  echo "stockade: $1" >&2
  exit 125
}

# nvm puts Node on the PATH of interactive shells only.
node=$(command -v node || bash -c '. "${NVM_DIR:-$HOME/.nvm}/nvm.sh" && nvm which default' 2>/dev/null) ||
  fail 'Node is not installed. Install 20.19 or later, for example with nvm.'

# The build holds an addon that fits one Node only.
node_stamp=$(stat -Lc '%s %Y' "$node")

is_built() {
  [ -f "$root/dist/.stamp" ] && read -r built_for <"$root/dist/.stamp" && [ "$built_for" = "$node_stamp" ] &&
    [ -z "$(find "$root/src" "$root/web" "$root/package-lock.json" "$root/rolldown.config.js" "$root/docs/guarantees.md" -newer "$root/dist/.stamp" ! -name '*.test.ts' -print -quit)" ]
}

has_sqlite() {
  node -e "new (require('better-sqlite3'))(':memory:')" 2>/dev/null
}

# The package fetches a binary where it can, and otherwise needs a compiler and Node's headers.
build_sqlite() {
  echo 'stockade: getting the SQLite addon; if it must be compiled, this takes a minute or two'
  prefix=$(dirname "$(dirname "$(node -p process.execPath)")")
  if [ -f "$prefix/include/node/node.h" ]; then export npm_config_nodedir="$prefix"; fi
  export JOBS=max
  if npm rebuild --loglevel=silent better-sqlite3 && has_sqlite; then return; fi
  if ! { command -v g++ && command -v make && command -v python3; } >/dev/null; then
    echo 'stockade: installing g++, make and python3'
    if [ "$(id -u)" = 0 ]; then sudo=; else sudo=sudo; fi
    $sudo apt-get update -qq || true
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      -o DPkg::Lock::Timeout=300 g++ make python3 >/dev/null
  fi
  npm rebuild better-sqlite3 && has_sqlite || fail 'The SQLite addon could not be built; see above.'
}

build() {
  cd "$root"
  [ -w . ] || fail "Stockade must be built first, and you cannot write to $root."
  # Several commands may be started at once on a new checkout.
  flock 9
  if is_built; then return; fi
  PATH=${node%/*}:$PATH
  node -e 'const [major, minor] = process.versions.node.split("."); process.exit(major * 1000 + Number(minor) < 20019 ? 1 : 0)' ||
    fail "Node $(node -v) is too old. Install 20.19 or later, for example with nvm."
  if [ ! -f node_modules/.package-lock.json ] || [ package-lock.json -nt node_modules/.package-lock.json ] || [ ! -d node_modules/rolldown ]; then
    echo 'stockade: installing npm packages'
    npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error || fail 'npm ci failed; see above.'
  fi
  has_sqlite || build_sqlite
  rm -rf dist
  node_modules/.bin/rolldown --config >/dev/null || fail 'The build failed; see above.'
  echo "$node_stamp" >dist/.stamp
  # Under sudo, the checkout's owner would otherwise be left with files that they cannot replace.
  if [ "$(id -u)" = 0 ] && [ ! -O . ]; then chown -R --no-dereference --reference=. dist node_modules; fi
}

is_built || (build) 9<"$root" </dev/null >&2 || exit 125
