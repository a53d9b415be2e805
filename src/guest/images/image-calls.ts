import { posix } from 'node:path';
import type { Requests, Result, Unpacked } from '../../channel/protocol.ts';
import { bytesFrame } from '../../core/frames.ts';
import { GUEST_USER } from '../../core/host-paths.ts';
import type { Accounts } from '../accounts.ts';
import type { Exchange } from '../exchange.ts';
import { applyArchive } from './apply-archive.ts';
import { Copy } from './copy-archive.ts';
import { ImageAccounts } from './image-accounts.ts';
import { ImageFiles } from './image-files.ts';
import { packPaths } from './pack-paths.ts';
import { packLayer } from './packer.ts';
import { findShell, prepareImage } from './prepare-image.ts';
import { Tree } from './tree.ts';

export { whyUnstartable } from './programs.ts';
export { undoSettings } from './undo-settings.ts';

async function sendAll(exchange: Exchange, batches: Iterable<Buffer>): Promise<void> {
  for (const batch of batches) await exchange.send(bytesFrame('data', batch));
}

function withFiles<T>(work: (files: ImageFiles) => T): Promise<T> {
  return Tree.use('/', (tree) => work(new ImageFiles(tree)));
}

/** The calls that make and read images. They are a bundle of their own, which most sandboxes never load. */
export class ImageCalls {
  readonly #accounts: Accounts;

  constructor(accounts: Accounts) {
    this.#accounts = accounts;
  }

  applyArchive(request: Requests['applyArchive'], exchange: Exchange): Promise<Unpacked> {
    return applyArchive(request, exchange.input());
  }

  packLayer({ root }: Requests['packLayer'], exchange: Exchange): Promise<void> {
    return Tree.use(root, (tree) => sendAll(exchange, packLayer(tree)));
  }

  packPaths(request: Requests['packPaths'], exchange: Exchange): Promise<void> {
    return Tree.use('/', (tree) => sendAll(exchange, packPaths(tree, request)));
  }

  copyArchive(request: Requests['copyArchive'], exchange: Exchange): Promise<Unpacked> {
    return Tree.use(request.root ?? '/', (tree) => new Copy(tree, this.#accounts, request).run(exchange.input()));
  }

  prepareImage(request: Requests['prepareImage']): Promise<Result<'prepareImage'>> {
    return withFiles((files) => {
      const found = prepareImage(files, request);
      if (request.workdir) files.makeDirectory(posix.resolve('/', request.workdir));
      return { ...found, unchanged: !files.hasChanged };
    });
  }

  ensureUser({ user, create, sudo }: Requests['ensureUser']): Promise<Result<'ensureUser'>> {
    return withFiles((files) => {
      const accounts = new ImageAccounts(files, findShell(files));
      const [wanted = ''] = user.split(':');
      if (create && wanted === 'root') accounts.ensureRoot();
      else if (create && wanted === GUEST_USER.name) accounts.ensureGuestUser(undefined);
      else if (create && !/^\d+$/.test(wanted)) accounts.ensureUser(wanted);
      const { name, uid, gid, home } = this.#accounts.find(user);
      if (sudo) accounts.allowSudo(uid);
      return { name, uid, gid, home };
    });
  }

  async ensureDirectory({ path, owner }: Requests['ensureDirectory']): Promise<void> {
    await withFiles((files) =>
      files.makeDirectory(posix.resolve('/', path), owner ? this.#accounts.find(owner) : undefined),
    );
  }
}
