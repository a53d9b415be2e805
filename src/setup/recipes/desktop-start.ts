export const CLOSE_RANGE_LIBRARY = '/usr/local/lib/close-range.so';

/** gVisor refuses the call for "all descriptors" that GLib makes, which can then start no program. */
export const CLOSE_RANGE_SOURCE = `
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

int close_range(unsigned first, unsigned last, int flags) {
  return syscall(SYS_close_range, first, last > INT_MAX ? INT_MAX : last, flags);
}
`;

/**
 * The SDK sleeps half a second after a poll that fails, and takes a process for a desktop that is drawn. So each of its
 * three polls is held until it can succeed. Every command is a login shell, and no other is delayed. After one wait in
 * vain the SDK's own time limits apply again. And a stream that was stopped has gone before the next is started.
 */
const PROFILE = `export DISPLAY=\${DISPLAY:-:0} XDG_CURRENT_DESKTOP=XFCE NO_AT_BRIDGE=1
export DBUS_SESSION_BUS_ADDRESS=\${DBUS_SESSION_BUS_ADDRESS:-autolaunch:}
read -r _ _ word _ </proc/version
[ "$word" != 4.4.0 ] || export LD_PRELOAD=\${LD_PRELOAD:-${CLOSE_RANGE_LIBRARY}}
case \${BASH_EXECUTION_STRING-} in
'xdpyinfo -display '*) word=display ;;
'pgrep -x xfce4-session '*'pgrep -x xfdesktop '*) word=session ;;
'netstat -tuln | grep ":'*) word="stream \${BASH_EXECUTION_STRING//[!0-9]/}" ;;
'pkill x11vnc') word= && trap 'desktop-wait no_stream' EXIT ;;
*) word= ;;
esac
[ -z "$word" ] || [ -e /tmp/.desktop-late ] || desktop-wait $word || : >/tmp/.desktop-late
unset word
`;

/** It starts few processes while it waits, since under gVisor that would take the time from what it is waiting for. */
const WAIT = `#!/bin/bash
# Waits for a part of the desktop. It fails after 40 seconds, or sooner if nothing is starting that part.
display() { mapfile -t sockets </proc/net/unix && [[ "\${sockets[*]} " == *"/.X11-unix/X\${DISPLAY#:} "* ]]; }
session() { [[ $windows ]]; }
stream() { : <"/dev/tcp/127.0.0.1/$2"; }
# x11vnc calls Xlib from its signal handler, and can hang there.
no_stream() { ((SECONDS < 2)) || pkill -KILL -x x11vnc; ! pgrep -x x11vnc >/dev/null; }
exec 3<> <(:)
case $1 in
display) starter=Xvfb ;;
session)
  starter='startxfce4|xinitrc|xfce4-session'
  # The first two windows are the panel and the background.
  exec 3< <(exec 2>/dev/null; xprop -root -spy | grep -m 1 '^_NET_CLIENT_LIST(.*,')
  ;;
stream) starter=novnc_proxy ;;
no_stream) starter=x11vnc ;;
*) echo 'Usage: desktop-wait display | session | stream PORT | no_stream' >&2 && exit 2 ;;
esac
for ((try = 1; SECONDS < 40; try++)); do
  "$1" "$@" 2>/dev/null && exit
  ((try % 50)) || pgrep --ignore-ancestors -f "$starter" >/dev/null || break
  read -r -t 0.02 -u 3 windows
done
exit 1
`;

/**
 * A lock that a snapshot kept names some other process by now, and the display's socket is lock enough. Without the
 * flag, the server starts over whenever its last client leaves, and drops those that come meanwhile.
 */
const XVFB = `#!/bin/sh
rm -f "/tmp/.X\${1#:}-lock"
exec /usr/bin/Xvfb "$@" -noreset
`;

/** Xfce sets the screen to 96 DPI, so text is told the X server's first. With GL, each program would load all of Mesa. */
const XINITRC = `#!/bin/sh
export XDG_MENU_PREFIX=xfce- DESKTOP_SESSION=xfce GDK_GL=disable
dpi=$(xdpyinfo | sed -n 's/^ *resolution: *\\([0-9]*\\).*/\\1/p')
xfconf-query --channel xsettings --property /Xft/DPI --set "$dpi"
xset r off s off
exec xfce4-session
`;

export const DESKTOP_START = {
  '/etc/profile.d/desktop.sh': PROFILE,
  '/etc/xdg/xfce4/xinitrc': XINITRC,
  '/usr/local/bin/desktop-wait': WAIT,
  '/usr/local/bin/Xvfb': XVFB,
};
