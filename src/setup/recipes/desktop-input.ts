/**
 * Mends what the SDK's calls would meet:
 * - With `--sync`, a move to where the pointer already is hangs for 15 seconds.
 * - Programs take a drag's first move only for its start, so one with a button held goes in steps.
 * - A line break is typed as a key that most programs ignore.
 * - For a character with no key, xdotool borrows one for an instant: capitals come out small, and a busy program misses
 *   it.
 */
const XDOTOOL = `#!/bin/bash
real=/usr/bin/xdotool
held=/tmp/.xdotool-held-$UID

move() {
  [[ -s $held ]] || exec $real mousemove "$1" "$2"
  [[ $($real getmouselocation) =~ x:([0-9]+)\\ y:([0-9]+) ]] || exit
  local x=\${BASH_REMATCH[1]} y=\${BASH_REMATCH[2]} steps=()
  for step in {1..10}; do steps+=(sleep 0.02 mousemove $((x + ($1 - x) * step / 10)) $((y + ($2 - y) * step / 10))); done
  exec $real "\${steps[@]}" sleep 0.05
}

write() {
  export LC_ALL=C.UTF-8
  local text=\${2//$'\\r\\n'/$'\\n'}
  text=\${text//$'\\n'/$'\\r'}
  for ((at = 0; at < \${#text}; at += 25)); do
    piece=\${text:at:25}
    [[ $piece != *[![:ascii:]]* ]] || desktop-keys "$piece"
    $real type --delay "$1" -- "$piece" || exit
  done
  exit 0
}

[[ $# == 4 && $* =~ ^mousemove\\ --sync\\ (0|[1-9][0-9]*)\\ (0|[1-9][0-9]*)$ ]] && move "$3" "$4"
[[ $# == 5 && "$1 $2 $4" == 'type --delay --' ]] && write "$3" "$5"
[[ $1 == mousedown ]] && echo >"$held"
[[ " $* " == *' mouseup '* ]] && : >"$held"
exec $real "$@"
`;

/** Each change of the keyboard's map makes every program read it again, so there is one at most. */
const KEYS = `#!/usr/bin/python3 -ISXutf8
"""Gives each non-ASCII character of a text one of the media keys, which it keeps until that key's turn comes round."""
import os, sys
from ctypes import CDLL, POINTER, byref, c_int, c_ulong, c_void_p

FIRST, COUNT = 208, 48
x = CDLL("libX11.so.6")
x.XOpenDisplay.restype, x.XGetKeyboardMapping.restype = c_void_p, POINTER(c_ulong)
display, width = c_void_p(x.XOpenDisplay(None) or sys.exit(1)), c_int()
table = x.XGetKeyboardMapping(display, FIRST, COUNT, byref(width))
bound = table[: COUNT * width.value : width.value]
wanted = {code if code < 0x100 else 0x1000000 + code for code in map(ord, sys.argv[1]) if code >= 0xA0}
missing = wanted - set(bound)
if missing:
    with open(f"/tmp/.desktop-keys-{os.getuid()}", "a+") as turns:
        turns.seek(0)
        turn = int(turns.read() or 0)
        free = [key % COUNT for key in range(turn, turn + COUNT) if bound[key % COUNT] not in wanted]
        for key, symbol in zip(free, missing):
            bound[key], turn = symbol, key + 1
        turns.truncate(0)
        turns.write(str(turn))
    both_cases = (c_ulong * (2 * COUNT))(*(symbol for symbol in bound for _ in range(2)))
    x.XChangeKeyboardMapping(display, FIRST, 2, both_cases, COUNT)
x.XCloseDisplay(display)
`;

export const DESKTOP_INPUT = { '/usr/local/bin/xdotool': XDOTOOL, '/usr/local/bin/desktop-keys': KEYS };
