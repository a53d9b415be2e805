import * as fs from 'node:fs';
import { GUEST_USER } from '../../core/host-paths.ts';
import { SERVICE_PORTS } from '../../core/service-ports.ts';
import type { Delegate } from '../commands.ts';
import type { ServiceParts } from '../services.ts';
import { readText } from '../settings.ts';

/** All that Chromium writes but downloads. It can be written under every policy. */
const SCRATCH = '/tmp/.stockade-browser';
const LOG = `${SCRATCH}/chromium.log`;
const MAX_LOG_SHOWN = 500;

/** Beside those of the image. Most keep pages that nobody looks at running as if somebody did. */
const FLAGS = [
  ...['--headless', `--remote-debugging-port=${SERVICE_PORTS.chromium}`, `--user-data-dir=${SCRATCH}/profile`],
  ...['--window-size=1280,800', '--screen-info={1280x800}', '--force-color-profile=srgb', '--hide-scrollbars'],
  ...['--disable-background-timer-throttling', '--disable-backgrounding-occluded-windows', '--mute-audio'],
  ...['--disable-renderer-backgrounding', '--disable-back-forward-cache', '--disable-hang-monitor'],
  ...['--disable-ipc-flooding-protection', '--disable-popup-blocking', '--disable-prompt-on-repost'],
  ...['--allow-pre-commit-input', '--enable-features=CDPScreenshotNewSurface', '--log-level=3'],
];

/** The variables that Chromium, its launcher and its libraries read when they start. */
const READ_AT_START = /^(STOCKADE_CHROMIUM_FLAGS|TZ|LANG|LANGUAGE|PATH|HOME|(LC|LD|XDG|FONTCONFIG)_\w+|\w+_proxy)$/i;

/** Differs whenever a Chromium that was started now would. */
export function settingsOf({ commands }: ServiceParts): string {
  const variables = Object.entries({ ...commands.defaults, ...commands.env });
  return JSON.stringify(variables.filter(([name]) => READ_AT_START.test(name)).sort());
}

export function removeProfile(): void {
  fs.rmSync(SCRATCH, { recursive: true, force: true, maxRetries: 3, retryDelay: 10 });
}

export function lastWords(): string {
  const lines = readText(LOG)?.split('\n') ?? [];
  // Its crash handler has the last word, which is never the cause.
  return lines.findLast((line) => line !== '' && !line.includes('crashpad'))?.slice(0, MAX_LOG_SHOWN) ?? '';
}

/** Starts the image's Chromium on a new profile. */
export function launch({ accounts, commands }: ServiceParts): Delegate {
  const { uid, gid } = accounts.find(GUEST_USER.name);
  removeProfile();
  fs.mkdirSync(SCRATCH, { mode: 0o700 });
  fs.chownSync(SCRATCH, uid, gid);
  // The launcher puts these before ours, and of two switches the last counts.
  const own = commands.env.STOCKADE_CHROMIUM_FLAGS?.match(/\S+/g) ?? [];
  const envs = { TMPDIR: SCRATCH, XDG_CACHE_HOME: SCRATCH, CHROME_CONFIG_HOME: SCRATCH, STOCKADE_CHROMIUM_FLAGS: '' };
  const config = { cmd: '/usr/bin/chromium', args: [...FLAGS, ...own, 'about:blank'], envs, cwd: SCRATCH };
  const log = fs.openSync(LOG, 'a+');
  try {
    return commands.startOwn({ user: GUEST_USER.name, config }, [log, log, log]);
  } finally {
    fs.closeSync(log);
  }
}
