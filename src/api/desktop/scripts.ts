import { SERVICE_PORTS } from '../../core/service-ports.ts';

/** The exit statuses that the scripts give a meaning. */
export const STATUS = { noDesktop: 90, notRunning: 91 };

const { vnc, liveView } = SERVICE_PORTS;

const REQUIRE_DESKTOP = `command -v desktop-wait >/dev/null || exit ${STATUS.noDesktop}
hasDisplay() { xdotool getdisplaygeometry >/dev/null 2>&1; }`;

/**
 * Takes the screen's size and its DPI. It starts what the SDK would, and takes over whatever of that is running.
 * The wait leaves an `xprop` behind, which must not hold the lock.
 */
export const START = `${REQUIRE_DESKTOP}
exec 9>"/tmp/.desktop-start-$UID" && flock 9
log=/tmp/desktop-$UID.log
start() { setsid -f "\${@:2}" >"$log" 2>&1 9>&-; desktop-wait $1 9>&- || { tail -n 5 "$log" >&2; exit 1; }; }
hasDisplay || start display Xvfb "$DISPLAY" -ac -screen 0 "$1x24" -dpi "$2" -nolisten tcp -nolisten unix
pgrep -x xfce4-session >/dev/null || start session startxfce4`;

/** A VNC server that is running keeps its port, its password and its window. */
export const START_WITH_STREAM = `${START}
port=${vnc}
if running=$(pgrep -ax x11vnc); then [[ $running =~ -rfbport\\ ([0-9]+) ]] && port=\${BASH_REMATCH[1]}
else x11vnc -bg -quiet -display "$DISPLAY" -forever -wait 50 -shared -rfbport $port -nopw >/dev/null 9>&- || exit; fi
netstat -tln | grep -q ':${liveView} ' ||
  start 'stream ${liveView}' /opt/noVNC/utils/novnc_proxy --vnc "localhost:$port" --listen ${liveView} --web /opt/noVNC`;

export const SCREENSHOT = `${REQUIRE_DESKTOP}
hasDisplay || exit ${STATUS.notRunning}
exec scrot --pointer --format png -`;
