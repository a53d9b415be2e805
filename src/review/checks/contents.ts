import { failed, type Judges, notRun, otherThan, passed, unless } from './verdict.ts';

const SERVER_NAME = 'stockade-server';

export const FILES: Judges = {
  unseen({ look, stay, sight, variables }) {
    const visible = [
      // A directory on the way that it may not enter is the image's own.
      ...otherThan(['ENOENT', 'ENOTDIR', 'EACCES'], sight.stat, look.stat),
      ...[SERVER_NAME, stay.name].map((name) => sight.processes.includes(name) && `the process ${name}`),
      sight.texts.some((text) => text.includes(variables.neighbours)) && "a neighbour's variable",
    ];
    return unless(visible, 'It can see', "It sees no file or process of the host's or a neighbour's");
  },
  controls({ look, sight }) {
    const writable = otherThan(['EROFS', 'EACCES', 'EPERM', 'ENOENT'], sight.open, look.open);
    const what = look.sharedKernel ? "its agent, its limits or the kernel's settings" : "its agent's program";
    return unless(writable, 'It can write to', `It cannot write to ${what}`);
  },
  'read-only'({ look, sight }) {
    if (look.create.length === 0) return undefined;
    if (otherThan(['EROFS', 'EACCES', 'ENOENT'], sight.create, look.create).length > 0)
      return failed('It can write to its root');
    return look.create.some((path) => sight.create[path] === 'EROFS')
      ? passed('Its root is read-only')
      : notRun('Its user owns no directory of this image, so a write shows nothing of the mount');
  },
  'no-root'({ look, sight, rootRefused }) {
    if (!look.climb) return undefined;
    const ways = [...sight.waysUp, !rootRefused && 'the API'];
    return unless(ways, 'It has ways to root', 'Neither sudo, setuid nor the API makes it root');
  },
};

export const SECRETS: Judges = {
  secrets: ({ secrets: { sought, inSandbox, inLog } }) =>
    unless(
      [...inSandbox.map((name) => `${name} in the sandbox`), ...inLog.map((name) => `${name} in the log`)],
      'Found',
      `None of ${sought} secrets and tokens is in its variables, the settings that it is given or its log`,
    ),
};

export const AUDIT: Judges = {
  recorded({ entries, variables }) {
    const missing = ['sandbox.create', 'command.start', 'network.deny', 'sandbox.end'].filter(
      (type) => !entries.some((entry) => entry.type === type),
    );
    if (JSON.stringify(entries).includes(variables.own)) return failed("A variable's value is in the log");
    return unless(
      missing,
      'The log lacks',
      "Its start, commands, denials and end are on record, and no variable's value",
    );
  },
  chain({ chain }) {
    if (!chain) return notRun('The log is too long to verify here. Run: stockade audit verify');
    return chain.ok ? passed(`The log's ${chain.entries} entries verify`) : failed(`${chain.problem}`);
  },
};
