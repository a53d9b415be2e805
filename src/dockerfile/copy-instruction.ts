import { Flags, heredocOpening, invalid, jsonForm, splitWords, unsupported } from './arguments.ts';
import type { Copy, CopySource, Instruction, Word } from './plan.ts';
import type { StageScope } from './stage-scope.ts';
import { joinOpenings, type Statement } from './statements.ts';

const SHARED_FLAGS = ['chown', 'chmod', 'link', 'exclude'];
const COPY_FLAGS = ['from', ...SHARED_FLAGS, 'parents'];
const ADD_FLAGS = [...SHARED_FLAGS, 'checksum', 'unpack', 'keep-git-dir'];
const MODE = /^(0*[0-7]{1,4}|([ugoa]*[-+=][rwxXst]*(,|$))+)$/;
const WEB_ADDRESS = /^["']?https?:\/\//i;
const GIT_ADDRESS = /^(git@|git:\/\/|ssh:\/\/|https?:\/\/[^?#]*\.git(#|$))/i;

function checked(flags: Flags, name: string, scope: StageScope, form: RegExp, hint: string): Word | undefined {
  const word = flags.one(name);
  const value = word && scope.variables.tryExpand(word);
  if (value && !form.test(value)) throw unsupported(`--${name}=${value}`, hint);
  return word;
}

/** Undefined for what is no URL. */
function urlSource(word: Word, keyword: string, scope: StageScope): (CopySource & { type: 'url' }) | undefined {
  const text = scope.variables.tryExpand(word) ?? word;
  if (keyword === 'ADD' && GIT_ADDRESS.test(text))
    throw unsupported('ADD of a Git repository', 'Use RUN git clone, or ADD the URL of an archive.');
  if (!WEB_ADDRESS.test(text)) return undefined;
  if (keyword !== 'ADD') throw invalid('COPY takes no URL', 'Use ADD.');
  return { type: 'url', url: word };
}

function fileSource(words: Word[], flags: Flags, scope: StageScope): Pick<Copy, 'from' | 'parents' | 'exclude'>[] {
  const stage = flags.one('from');
  const exclude = flags.all('exclude');
  const parents = flags.isOn('parents');
  if (stage !== undefined) {
    const from: CopySource = { type: 'source', source: scope.sourceNamed(stage), paths: words };
    return [{ from, parents, ...(exclude.length > 0 && { exclude }) }];
  }
  const expanded = (word: Word): string => scope.variables.expand(word);
  const from = scope.select({ patterns: words.map(expanded), excludes: exclude.map(expanded), parents });
  return from ? [{ from, parents }] : [];
}

/** One step for the files, and one for each URL and each heredoc. */
export function copyInstructions({ keyword, text, heredocs }: Statement, scope: StageScope): Instruction[] {
  const flags = new Flags(keyword, text, keyword === 'ADD' ? ADD_FLAGS : COPY_FLAGS, scope.escape);
  const words = jsonForm(flags.rest) ?? joinOpenings(splitWords(flags.rest, scope.escape));
  const destination = words.pop();
  if (destination === undefined || words.length === 0) throw invalid(`${keyword} needs a source and a destination`);
  if (heredocOpening(destination)) throw invalid('A heredoc cannot be the destination', 'Put a path after it.');
  const mode = checked(flags, 'chmod', scope, MODE, 'Give a mode such as 755 or u+x.');
  const checksum = checked(flags, 'checksum', scope, /^sha256:[\da-f]{64}$/, 'Give sha256: and 64 hex digits.');
  const shared = { type: 'copy', destination, owner: flags.one('chown'), mode } as const;
  const files: Word[] = [];
  const downloads: Instruction[] = [];
  for (const word of words) {
    if (heredocs.length > 0 && heredocOpening(word)) continue;
    const url = urlSource(word, keyword, scope);
    if (url) downloads.push({ ...shared, from: { ...url, checksum }, unpack: flags.isOn('unpack') });
    else files.push(word);
  }
  if (checksum && (downloads.length !== 1 || words.length !== 1))
    throw invalid('--checksum needs exactly one source, which is a URL');
  const unpack = keyword === 'ADD' ? (flags.isOn('unpack') ?? true) : undefined;
  return [
    ...(files.length > 0 ? fileSource(files, flags, scope) : []).map((source) => ({ ...shared, ...source, unpack })),
    ...downloads,
    ...heredocs.map(
      ({ name, text, expands }): Instruction => ({ ...shared, from: { type: 'text', name, text, expands } }),
    ),
  ];
}
