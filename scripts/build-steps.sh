# Sourced with $root set. The steps from source to dist/, which run in $root.
. "$root/scripts/find-node.sh"

is_bundled() {
  [ -f "$root/dist/.stamp" ] &&
    [ -z "$(find "$root/src" "$root/web" "$root/package.json" "$root/rolldown.config.js" "$root/docs/guarantees.md" "$root/docs/reference/stockade.schema.json" -newer "$root/dist/.stamp" ! -name '*.test.ts' -print -quit)" ]
}

has_packages() {
  [ -f node_modules/.package-lock.json ] && [ ! package-lock.json -nt node_modules/.package-lock.json ] && [ -d node_modules/rolldown ]
}

install_packages() {
  echo 'stockade: installing npm packages'
  # npm leaves the lock file out of what it installs from git.
  if [ -f package-lock.json ]; then verb=ci; else verb=install; fi
  npm $verb --prefix "$root" --global=false --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error ||
    fail "npm $verb failed; see above."
}

# All that is the same on every machine.
bundle() {
  node -e 'const [major, minor] = process.versions.node.split("."); process.exit(major * 1000 + Number(minor) < 20019 ? 1 : 0)' ||
    fail "Node $(node -v) is too old. Install 20.19 or later, for example with nvm."
  has_packages || install_packages
  rm -rf dist
  node_modules/.bin/rolldown --config >/dev/null || fail 'The build failed; see above.'
  : >dist/.stamp
}

# From a copy, since the generator passes over all source that lies under a node_modules, as an installed package's does.
declare_types() (
  if [ -f dist/client.d.mts ]; then return; fi
  copy=$(mktemp -d)
  trap 'rm -rf "$copy"' EXIT
  cp -r src scripts package.json tsconfig.json "$copy"
  ln -s "$root/node_modules" "$root/dist" "$copy"
  cd "$copy"
  node scripts/declarations.js && [ -f dist/client.d.mts ] || fail 'The declaration files could not be made; see above.'
)
