/**
 * The SDK sleeps half a second after a poll that fails, and takes a process for a desktop that is drawn. So each of its
 * three polls is held until it can succeed. Every command is a login shell, and no other is delayed.
 */
const PROFILE = `export DISPLAY=\${DISPLAY:-:0} XDG_CURRENT_DESKTOP=XFCE NO_AT_BRIDGE=1
export DBUS_SESSION_BUS_ADDRESS=\${DBUS_SESSION_BUS_ADDRESS:-autolaunch:}
case \${BASH_EXECUTION_STRING-} in
startxfce4) export GDK_GL=disable ;; # or it loads all of Mesa to choose a visual
'xdpyinfo -display '*) desktop-wait display ;;
'pgrep -x xfce4-session '*'pgrep -x xfdesktop '*) desktop-wait session ;;
'netstat -tuln | grep ":'*) desktop-wait stream ;;
esac
`;

const WAIT = `#!/bin/bash
# Waits for a part of the desktop. It fails after 20 seconds, or sooner if nothing is starting that part.
display() { /usr/bin/xdotool getdisplaygeometry; }
session() { /usr/bin/xdotool get_desktop search --onlyvisible --name '^Desktop$' search --onlyvisible --class xfce4-panel; }
stream() { netstat -tlnp | grep -q "LISTEN *$(pgrep -ox websockify)/"; }
case $1 in
display) starter=Xvfb ;;
session) starter=xfce4-session ;;
stream) starter=novnc_proxy ;;
*) echo 'Usage: desktop-wait display|session|stream' >&2 && exit 2 ;;
esac
for ((try = 1; SECONDS < 20; try++)); do
  "$1" >/dev/null 2>&1 && exit
  ((try % 25)) || pgrep -x "$starter" >/dev/null || break
  sleep 0.02
done
exit 1
`;

/** Without the flag, it starts over whenever its last client leaves, and drops those that come meanwhile. */
const XVFB = '#!/bin/sh\nexec /usr/bin/Xvfb "$@" -noreset\n';

/**
 * Mends two calls of the SDK's. With `--sync`, a move to where the pointer already is hangs for 15 seconds. And for a
 * character with no key, xdotool borrows one for an instant: capitals come out small, and a busy program misses it.
 * Here such characters take turns on the 48 media keys, and keep them until their turn comes round.
 */
const XDOTOOL = `#!/bin/bash
real=/usr/bin/xdotool
[[ $# == 4 && "$1 $2" == 'mousemove --sync' ]] && exec $real mousemove "$3" "$4"
[[ $# == 5 && "$1 $2 $4" == 'type --delay --' && $5 == *[![:ascii:]]* ]] || exec $real "$@"
export LC_ALL=C.UTF-8
turns=/tmp/.xdotool-turn-$UID
read -r turn 2>/dev/null <"$turns"
for ((at = 0; at < \${#5}; at += 24)); do
  piece=\${5:at:24}
  keyless=\${piece//[[:ascii:]]/}
  bindings=
  while [[ $keyless ]]; do
    printf -v symbol U%04X "'$keyless"
    bindings+="keycode $((208 + turn++ % 48)) = $symbol $symbol"$'\\n'
    keyless=\${keyless//"\${keyless::1}"/}
  done
  echo "$turn" >"$turns"
  xmodmap - <<<"$bindings"
  $real type --delay "$3" -- "$piece" || exit
done
`;

export const DESKTOP_SCRIPTS = {
  '/etc/profile.d/desktop.sh': PROFILE,
  '/usr/local/bin/desktop-wait': WAIT,
  '/usr/local/bin/Xvfb': XVFB,
  '/usr/local/bin/xdotool': XDOTOOL,
};
