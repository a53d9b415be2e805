import type { IncomingMessage } from 'node:http';
import type { Caller } from '../../access/caller.ts';
import { StockadeError } from '../../core/errors.ts';
import { beginsAsPng } from '../../core/png.ts';
import { SERVICE_PORTS } from '../../core/service-ports.ts';
import { formatBytes, formatDuration, MiB } from '../../core/units.ts';
import type { CommandEnd } from '../../sandboxes/commands.ts';
import type { Visit } from '../../sandboxes/guests.ts';
import { defaultUserOf } from '../../sandboxes/sandbox.ts';
import { makeLink } from '../previews/links.ts';
import { enforcePreview } from '../previews/permission.ts';
import { sandboxSite } from '../previews/sandbox-site.ts';
import type { Services } from '../services.ts';
import { SCREENSHOT, START, START_WITH_STREAM, STATUS } from './scripts.ts';

/** It counts only if the desktop is not yet running. */
export interface Screen {
  width: number;
  height: number;
  dpi: number;
}

const TIMEOUT_MS = 50_000;
const MAX_OUTPUT_BYTES = 32 * MiB;
const TAIL_LENGTH = 500;
const VIEWER = '/vnc.html?autoconnect=true&resize=scale';

function failure({ code, timedOut, limit }: CommandEnd, said: string): StockadeError {
  if (code === STATUS.noDesktop)
    return new StockadeError('unsupported', 'This sandbox has no desktop', {
      hint: 'Make it from the template "desktop", or from one that is built on it.',
    });
  if (code === STATUS.notRunning)
    return new StockadeError('conflict', "This sandbox's desktop is not running", {
      hint: 'Start it with "stockade desktop", or make the sandbox with @e2b/desktop.',
    });
  const why = limit ?? (timedOut ? `it took more than ${formatDuration(TIMEOUT_MS)}` : said.trim());
  return new StockadeError('unavailable', `The desktop failed${why && `: ${why}`}`);
}

/** Gives the script's output. The guest's own timeout is not relied on. */
async function runScript({ commands }: Services, visit: Visit, script: string, args: string[] = []): Promise<Buffer> {
  const over = new AbortController();
  const hangUp = (): void => over.abort(visit.signal.reason);
  const timer = setTimeout(
    () => over.abort(new StockadeError('timeout', 'The desktop did not answer')),
    1.1 * TIMEOUT_MS,
  );
  visit.signal.addEventListener('abort', hangUp);
  try {
    const config = { cmd: '/bin/bash', args: ['-l', '-c', script, 'desktop', ...args], envs: {} };
    const request = { user: defaultUserOf(visit.sandbox.record), config, stdin: false, timeoutMs: TIMEOUT_MS };
    const command = await commands.start({ ...visit, signal: over.signal }, request);
    const output: Buffer[] = [];
    let said = '';
    for (let room = MAX_OUTPUT_BYTES; room >= 0; ) {
      const next = await command.next();
      if (next.kind === 'end' && next.end.code === 0) return Buffer.concat(output);
      if (next.kind === 'end') throw failure(next.end, said);
      room -= next.bytes.length;
      if (next.kind === 'data') output.push(next.bytes);
      else said = (said + next.bytes).slice(-TAIL_LENGTH);
    }
    throw new StockadeError('too_large', `The desktop sent more than ${formatBytes(MAX_OUTPUT_BYTES)}`);
  } finally {
    clearTimeout(timer);
    visit.signal.removeEventListener('abort', hangUp);
    over.abort();
  }
}

const argumentsOf = ({ width, height, dpi }: Screen): string[] => [`${width}x${height}`, String(dpi)];

export async function startDesktop(services: Services, visit: Visit, screen: Screen): Promise<void> {
  await runScript(services, visit, START, argumentsOf(screen));
}

/** Starts the desktop and its stream if need be, and gives a link that opens them. */
export async function linkToDesktop(
  services: Services,
  visit: Visit,
  screen: Screen,
  { caller, request }: { caller: Caller; request: IncomingMessage },
): ReturnType<typeof makeLink> {
  const site = sandboxSite(services, visit.sandbox, SERVICE_PORTS.liveView);
  enforcePreview(site.guarded, site.port, true);
  await runScript(services, visit, START_WITH_STREAM, argumentsOf(screen));
  return makeLink(services, request, site, caller, VIEWER);
}

/** The guest's bytes, of which only the signature is checked. */
export async function takeScreenshot(services: Services, visit: Visit): Promise<Buffer> {
  const picture = await runScript(services, visit, SCREENSHOT);
  if (beginsAsPng(picture)) return picture;
  throw new StockadeError('unavailable', "The desktop's screenshot is not a PNG", {
    hint: "Check that the user's login scripts print nothing.",
  });
}
