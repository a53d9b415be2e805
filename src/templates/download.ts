import { createHash } from 'node:crypto';
import { StockadeError } from '../core/errors.ts';
import { GUEST_USER } from '../core/host-paths.ts';
import { outputOf } from './step-command.ts';
import type { StepRunner } from './step-runner.ts';

/** The URL goes in a variable, since it may hold a token and a command's words are recorded. */
const SCRIPT = 'exec curl -fsSLg --proto =http,https --proto-redir =http,https --url "$URL"';

export function parseUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol === 'http:' || url?.protocol === 'https:') return url;
  throw new StockadeError('invalid_argument', 'Its source is not an http or https URL');
}

export function parseChecksum(text: string): string {
  if (/^sha256:[0-9a-f]{64}$/i.test(text)) return text.toLowerCase();
  throw new StockadeError('invalid_argument', 'Its checksum must be "sha256:" and 64 hex digits');
}

/**
 * Fetches through the build's gate, with the built-in image's curl, since the build's own image may have nothing to
 * fetch with. The file becomes an upload that is named by its checksum, a name that no client can give.
 */
export async function download(runner: StepRunner, url: URL, expected: string | undefined): Promise<string> {
  const { parts, caller, template, defer, used } = runner.job;
  const { uploads } = parts;
  const { image } = parts.catalogue.resolve(caller.project, 'base').version.environment;
  const hash = createHash('sha256');
  let checksum = '';
  const name = (): string => {
    checksum = `sha256:${hash.digest('hex')}`;
    if (expected && checksum !== expected)
      throw new StockadeError('invalid_argument', `The file's checksum is ${checksum}, and not ${expected}`);
    defer(uploads.cache.pin(caller.project, checksum));
    return checksum;
  };
  await runner.job.benches.use(image, { access: 'network' }, async (bench) => {
    const config = { cmd: '/bin/sh', args: ['-c', SCRIPT], envs: { URL: url.href } };
    async function* body(): AsyncGenerator<Buffer> {
      for await (const { kind, bytes } of outputOf(runner.job, bench, { user: GUEST_USER.name, config })) {
        if (kind === 'stderr') runner.job.log.output(kind, bytes);
        else {
          hash.update(bytes);
          yield bytes;
        }
      }
    }
    await uploads.put(caller.project, name, body(), { template });
  });
  await used(uploads.cache, checksum);
  return checksum;
}
