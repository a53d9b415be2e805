import { posix } from 'node:path';
import type { CopyRequest } from '../channel/protocol.ts';
import type { Copy } from '../dockerfile/plan.ts';
import type { Workbench } from '../sandboxes/workbenches.ts';
import { download, parseChecksum, parseUrl } from './download.ts';
import { absolutePath, changed, userOf, withLayers } from './drafts.ts';
import type { Draft } from './job.ts';
import type { Sources } from './sources.ts';
import type { StepRunner } from './step-runner.ts';

type Bytes = AsyncIterable<Buffer> | Iterable<Buffer>;

/** Where a copy's bytes come from. */
interface Input {
  /** Changes when they do. */
  identity: unknown;
  request: Pick<CopyRequest, 'sources' | 'single' | 'defaultOwner'>;
  origins?: string[];
  feed(take: (bytes: Bytes) => Promise<void>): Promise<void>;
}

async function inputOf(runner: StepRunner, draft: Draft, sources: Sources, copy: Copy): Promise<Input> {
  const { parts, caller, dialect } = runner.job;
  const { from, parents, exclude } = copy;
  const defaultOwner = dialect === 'e2b' ? userOf(runner, draft) : '0:0';
  const oneFile = (name: string, mode: number) => ({ sources: [], single: { name, mode }, defaultOwner });
  const read = (key: string): Bytes => {
    parts.uploads.require(caller.project, key);
    return parts.uploads.read(caller.project, key);
  };
  switch (from.type) {
    case 'upload':
      return {
        identity: from.upload,
        request: { sources: from.paths, defaultOwner },
        feed: (take) => take(read(from.upload)),
      };
    case 'text':
      return {
        identity: from.text,
        request: oneFile(from.name, 0o644),
        feed: (take) => take([Buffer.from(from.text)]),
      };
    case 'url': {
      const url = parseUrl(from.url);
      const request = oneFile(posix.basename(url.pathname) || '__unnamed__', 0o600);
      const checksum = from.checksum ? parseChecksum(from.checksum) : undefined;
      // Without a checksum, only fetching it shows whether it has changed.
      const fetched = checksum ? undefined : await runner.inTurn(() => download(runner, url, undefined));
      const feed: Input['feed'] = async (take) => take(read(fetched ?? (await download(runner, url, checksum))));
      return { identity: fetched ?? checksum, request, feed };
    }
    case 'source': {
      const { image, origins } = (await sources.open(runner, from.source)).environment;
      const pack = async (bench: Workbench): Promise<Bytes> =>
        (await bench.call('packPaths', { sources: from.paths, parents, exclude })).bytes();
      const feed: Input['feed'] = (take) => runner.job.benches.use(image, {}, async (bench) => take(await pack(bench)));
      return { identity: [image.base, image.layers], request: { sources: from.paths }, origins, feed };
    }
  }
}

/** COPY and ADD, with their words expanded. */
export async function copyStep(runner: StepRunner, draft: Draft, sources: Sources, copy: Copy): Promise<Draft> {
  const { dialect, terms } = runner.job;
  const { owner, mode, unpack, parents, exclude } = copy;
  const input = await inputOf(runner, draft, sources, copy);
  const destination = await absolutePath(runner, draft, copy.destination);
  const request = { ...input.request, destination, owner, mode, unpack, parents, exclude, dialect };
  const { image, origins } = draft.environment;
  const { layers } = await runner.apply(image, {
    recipe: ['copy', input.identity, request],
    perform: (bench) =>
      input.feed(async (bytes) => {
        const call = await bench.call('copyArchive', { ...request, maxBytes: terms().policy.limits.diskBytes });
        const { skipped } = await call.upload(bytes);
        if (skipped > 0)
          runner.note('warn', `${skipped} of its entries are devices or lie under a mount, and are left out`);
      }),
  });
  return changed(withLayers(draft, layers), { origins: [...new Set([...origins, ...(input.origins ?? [])])] });
}
