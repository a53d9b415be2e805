import { useRef, useState } from 'preact/hooks';
import { hexDump } from '../../../src/core/exact-text.ts';
import { terminalText } from '../../../src/core/terminal-text.ts';
import { KiB } from '../../../src/core/units.ts';
import {
  download,
  type GuestEntry,
  isDirectory,
  list,
  readStart,
  SHOWN_BYTES,
  stat,
  upload,
} from '../../api/guest-files.ts';
import { asText, type Bytes } from '../../api/streams.ts';
import { Act } from '../../parts/dialog.tsx';
import { Icon } from '../../parts/icon.tsx';
import { Await, Empty, Problem } from '../../parts/status.tsx';
import { Table } from '../../parts/table.tsx';
import { Block, When } from '../../parts/text.tsx';
import { useAction } from '../../state/action.ts';
import { useLoad } from '../../state/load.ts';
import { hrefWith, usePlace } from '../../state/place.ts';
import { bytes } from '../../text/format.ts';

const DUMPED_BYTES = 4 * KiB;

function Crumbs({ path }: { path: string }) {
  const names = path.split('/').filter(Boolean);
  return (
    <nav class="crumbs mono" aria-label="Path">
      <a href={hrefWith({ path: '/' })} aria-label="The root directory">
        /
      </a>
      {names.map((name, at) => {
        const upTo = `/${names.slice(0, at + 1).join('/')}`;
        return (
          <a key={upTo} href={hrefWith({ path: upTo })} aria-current={at === names.length - 1 || undefined}>
            {terminalText(name)}
          </a>
        );
      })}
    </nav>
  );
}

/** Whatever its type, a file is shown as text or in hex, and never as a page or an image. */
function Content({ entry, start }: { entry: GuestEntry; start: Bytes }) {
  if (start.length === 0) return <Empty title="This file is empty" />;
  const text = asText(start, start.length === SHOWN_BYTES);
  const shown = text === undefined ? start.subarray(0, DUMPED_BYTES) : start;
  return (
    <>
      <Block label="Content" text={text?.replaceAll('\r\n', '\n') ?? [...hexDump(shown)].join('\n')} />
      {shown.length < Number(entry.size) && (
        <p class="muted small">
          The first {bytes(shown.length)} of {bytes(Number(entry.size))}. Download it for the rest.
        </p>
      )}
    </>
  );
}

const COLUMNS = {
  Name: (entry: GuestEntry) => (
    <a class="file" href={hrefWith({ path: entry.path })}>
      <Icon name={isDirectory(entry) ? 'folder' : 'file'} />
      <bdi>{terminalText(entry.name)}</bdi>
      {entry.symlinkTarget && <bdi class="muted">→ {terminalText(entry.symlinkTarget)}</bdi>}
    </a>
  ),
  Size: (entry: GuestEntry) => !isDirectory(entry) && bytes(Number(entry.size)),
  Owner: ({ owner }: GuestEntry) => owner,
  Mode: ({ permissions }: GuestEntry) => <span class="mono muted">{permissions}</span>,
  Changed: ({ modifiedTime }: GuestEntry) => <When at={modifiedTime} />,
};

export function Files({ sandbox, start }: { sandbox: string; start: string }) {
  const { path = start } = usePlace().query;
  const [round, setRound] = useState(0);
  const picker = useRef<HTMLInputElement>(null);
  const uploading = useAction();
  const look = async (signal: AbortSignal) => {
    const entry = await stat(sandbox, path, signal);
    if (isDirectory(entry)) return { entry, entries: await list(sandbox, path, signal) };
    return { entry, start: await readStart(sandbox, path, signal) };
  };
  const loaded = useLoad(look, [path, round]);
  const entry = loaded.data?.entry;
  const send = async (input: HTMLInputElement): Promise<void> => {
    const files = [...(input.files ?? [])];
    input.value = '';
    for (const file of files) await upload(sandbox, `${entry?.path}/${file.name}`, file);
    setRound(round + 1);
  };
  return (
    <>
      <div class="row spread">
        <Crumbs path={entry?.path ?? (path.startsWith('/') ? path : '/')} />
        <div class="row">
          <button type="button" class="small" onClick={() => setRound(round + 1)}>
            Refresh
          </button>
          {entry && !isDirectory(entry) && (
            <Act label="Download" look="small" onClick={() => download(sandbox, entry)} />
          )}
          {entry && isDirectory(entry) && (
            <button type="button" class="small" aria-busy={uploading.isBusy} onClick={() => picker.current?.click()}>
              Upload
            </button>
          )}
          <input
            ref={picker}
            type="file"
            multiple
            hidden
            onChange={({ currentTarget }) => uploading.run(() => send(currentTarget))}
          />
        </div>
      </div>
      <Problem error={uploading.error} />
      <Await of={loaded}>
        {({ entry, entries = [], start }) =>
          start ? (
            <Content entry={entry} start={start} />
          ) : (
            <Table
              key={entry.path}
              label="Files"
              rows={entries.map((each) => ({ ...each, id: each.path }))}
              columns={COLUMNS}
              figures={['Size']}
              empty={<Empty title="This directory is empty" command={`stockade cp ./file ${sandbox}:`} />}
            />
          )
        }
      </Await>
    </>
  );
}
