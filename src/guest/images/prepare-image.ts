import type { Requests, Result } from '../../channel/protocol.ts';
import { GUEST_USER } from '../../core/host-paths.ts';
import { ImageAccounts } from './image-accounts.ts';
import type { ImageFiles } from './image-files.ts';
import { inspectProgram, whyUnstartable } from './programs.ts';

const HOSTS = [
  ['127.0.0.1', 'localhost'],
  ['127.0.0.1', 'sandbox'],
  ['::1', 'ip6-localhost'],
] as const;

const SHELLS = ['/bin/bash', '/usr/local/bin/bash', '/usr/bin/bash', '/bin/sh', '/usr/bin/sh'];

/** A line that sets PATH to nothing but a distribution's own directories. */
const STOCK_PATH =
  /^([ \t]*(?:export[ \t]+)?PATH=)(["']?)((?:(?:\/usr(?:\/local)?)?\/(?:s?bin|games):?)+)\2(?=[ \t]*$)/gm;

export function findShell(files: ImageFiles): string | undefined {
  return SHELLS.find((path) => files.stat(path)?.isFile());
}

function withOwnNames(hosts: string): string {
  const known = hosts.replace(/#.*/g, '').split(/\s+/);
  const added = HOSTS.filter(([, name]) => !known.includes(name)).map((fields) => `${fields.join(' ')}\n`);
  return (hosts === '' || hosts.endsWith('\n') ? hosts : `${hosts}\n`) + added.join('');
}

function fitSystem(files: ImageFiles): void {
  // Under a read-only root each of these is mounted, which a link cannot be.
  for (const path of ['/tmp', '/var/tmp']) {
    files.removeIfLink(path);
    files.setMode(files.makeDirectory(path), 0o1777);
  }
  // It is often a link into /run, to a file that a daemon would write.
  files.removeIfLink('/etc/resolv.conf');
  files.write('/etc/resolv.conf', 'nameserver 127.0.0.1\n');
  files.write('/etc/hosts', withOwnNames(files.read('/etc/hosts') ?? ''));
  // Every command is a login shell. A profile may add to the template's PATH, but not start it afresh, or print.
  files.edit('/etc/profile', (text) =>
    text.replace(STOCK_PATH, (_, start, __, value) => `${start}"\${PATH:-${value}}"`),
  );
  files.edit('/root/.profile', (text) => text.replace(/^mesg n( \|\| true)?$/m, 'mesg n 2>/dev/null || true'));
}

function inspectShell(files: ImageFiles, shell: string | undefined): { lacks: string[]; foreign?: string } {
  if (shell === undefined) {
    return { lacks: ["The image has no shell. Programs can be run directly, but E2B's commands.run needs /bin/sh."] };
  }
  const path = files.tree.at(files.tree.resolve(shell)).toString();
  const fault = whyUnstartable(path);
  const lacks = [
    ...(fault ? [`The image's ${shell} cannot start: ${fault}.`] : []),
    ...(shell.endsWith('/bash') ? [] : [`The image has no bash, so commands run in ${shell}.`]),
  ];
  return { lacks, foreign: inspectProgram(path).foreign };
}

/** Makes any root fit to be a template. It changes nothing the second time. */
export function prepareImage(
  files: ImageFiles,
  { skipUser, defaultUser }: Requests['prepareImage'],
): Result<'prepareImage'> {
  const shell = findShell(files);
  const accounts = new ImageAccounts(files, shell);
  fitSystem(files);
  accounts.ensureRoot();
  const found = { shell, ...inspectShell(files, shell) };
  if (skipUser) return { ...found, defaultUser };
  const [name, ...group] = defaultUser?.split(':') ?? [];
  const oldUid = accounts.ensureGuestUser(name);
  accounts.allowSudo(GUEST_USER.uid);
  const hasMoved = oldUid !== undefined && name === oldUid;
  return { ...found, defaultUser: hasMoved ? [GUEST_USER.name, ...group].join(':') : defaultUser };
}
