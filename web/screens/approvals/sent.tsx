import type { ComponentChildren } from 'preact';
import type { WholeApproval } from '../../../src/approvals/approval.ts';
import { escaped, hexDump, NOT_ASCII, UNSAFE } from '../../../src/core/exact-text.ts';
import { MiB } from '../../../src/core/units.ts';
import { asText, type Bytes, bytesOf, fromBase64, readAtMost } from '../../api/streams.ts';
import { Await } from '../../parts/status.tsx';
import { Block } from '../../parts/text.tsx';
import { useLoad } from '../../state/load.ts';
import { plural } from '../../text/format.ts';

const MAX_UNPACKED_BYTES = 8 * MiB;
const FORMATS: Record<string, string> = { 'x-gzip': 'gzip', br: 'brotli' };

interface Part {
  title: string;
  lines?: string[];
}

const exactLines = (text: string): string[] => text.split('\n').map((line) => escaped(line, UNSAFE));

function bodyPart(title: string, bytes: Bytes): Part {
  const text = asText(bytes);
  const size = plural(bytes.length, 'byte');
  if (text === undefined) return { title: `${title}: ${size}, not text`, lines: [...hexDump(bytes)] };
  return { title: `${title}: ${size}`, lines: exactLines(text) };
}

async function unpackedPart(body: Bytes, encoding: string): Promise<Part> {
  try {
    const unpacker = new DecompressionStream((FORMATS[encoding] ?? encoding) as CompressionFormat);
    const content = await readAtMost(new Blob([body]).stream().pipeThrough(unpacker), MAX_UNPACKED_BYTES);
    return bodyPart(`Body, unpacked from ${encoding}`, await bytesOf(content));
  } catch {
    return { title: 'The body cannot be unpacked here: its encoding is unknown, it is damaged, or it is too large' };
  }
}

async function partsOf({ request, arguments: given, deployment }: WholeApproval): Promise<Part[]> {
  if (given)
    return [
      {
        title: deployment ? 'What would run' : 'Arguments',
        lines: exactLines(JSON.stringify(JSON.parse(given), null, 2)),
      },
    ];
  if (!request) return [{ title: 'What passes over this connection cannot be shown, and is not asked about' }];
  const { method, url, headers, bodyBase64 } = request;
  const lines = [`${method} ${url}`, ...headers.map((header) => header.join(': '))];
  const head = { title: 'Request', lines: lines.map((line) => escaped(line, NOT_ASCII)) };
  const body = fromBase64(bodyBase64);
  if (body.length === 0) return [head, { title: 'There is no body' }];
  const encodings = headers.filter(([name]) => name.toLowerCase() === 'content-encoding');
  const encoding = encodings.map(([, value]) => value.toLowerCase()).join();
  if (['', 'identity'].includes(encoding)) return [head, bodyPart('Body', body)];
  // Compressed data can carry more than it unpacks to.
  return [head, await unpackedPart(body, encoding), bodyPart('Body as it is sent', body)];
}

/** All of a held request. `children` come only once it is shown. */
export function Sent({ approval, children }: { approval: WholeApproval; children: ComponentChildren }) {
  return (
    <Await of={useLoad(() => partsOf(approval), approval.digest)}>
      {(parts) => (
        <>
          {parts.map(({ title, lines }) => (
            <div key={title} class="stack tight">
              <h3>
                {title}
                {lines && lines.length > 1 && <span class="muted"> · {plural(lines.length, 'line')}</span>}
              </h3>
              {lines && <Block label={title} text={lines.join('\n')} exact />}
            </div>
          ))}
          {children}
        </>
      )}
    </Await>
  );
}
