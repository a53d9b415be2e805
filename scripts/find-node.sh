# Sourced. Finds Node, as $node.

fail() {
  echo "stockade: $1" >&2
  exit 125
}

# nvm puts Node on the PATH of interactive shells only.
node=$(command -v node || bash -c '. "${NVM_DIR:-$HOME/.nvm}/nvm.sh" && nvm which default' 2>/dev/null) ||
  fail 'Node is not installed. Install 20.19 or later, for example with nvm.'
