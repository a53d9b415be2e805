import { randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { MiB } from '../../src/core/units.ts';
import { groupOf } from '../../src/jailer/cgroup-layout.ts';
import { createClient, GATE_CA, startGated, UPSTREAM_CA } from '../network/gated.ts';
import { HOSTS, LOOPBACK, PORTS, startSquid, startUpstream, type Upstream } from '../network/servers.ts';
import { MB, pidsIn, watchPeak } from '../process-memory.ts';
import type { Row } from '../report.ts';
import { compareMedians, interleave } from '../sampling.ts';
import { type Defer, scoped } from '../scope.ts';
import type { Bench, Section } from '../section.ts';
import { type Box, expectSame } from '../side.ts';

/** For each side, curl's arguments up to the path. */
interface Kind {
  name: string;
  ours: string;
  direct: string;
  squid: string;
}

const PROXY = `--proxy ${LOOPBACK}:${PORTS.squid}`;
const [HTTP, HTTPS] = [`http://${LOOPBACK}`, `--cacert ${UPSTREAM_CA} https://${LOOPBACK}`];
const KINDS: Kind[] = [
  {
    name: 'tunnelled TLS',
    ours: `--cacert ${UPSTREAM_CA} https://${HOSTS.whole}`,
    direct: HTTPS,
    squid: `${PROXY} ${HTTPS}`,
  },
  { name: 'plain HTTP', ours: `http://${HOSTS.whole}`, direct: HTTP, squid: `${PROXY} ${HTTP}` },
  {
    name: 'inspected HTTPS',
    ours: `--cacert ${GATE_CA} https://${HOSTS.inspected}`,
    direct: HTTPS,
    squid: `${HTTPS}:${PORTS.squidTls}`,
  },
];

/** Gives milliseconds by curl's own clock. */
async function fetchFile(box: Box, from: string, sizeMiB: number): Promise<number> {
  const report = '%{http_code} %{size_download},%{time_total}';
  const { stdout } = await box.run(`curl -sS --http1.1 -o /dev/null -w '${report}' ${from}/files/${sizeMiB}`);
  const [outcome = '', seconds] = stdout.split(',');
  expectSame(`curl ${from}`, outcome, `200 ${sizeMiB * MiB}`);
  return Number(seconds) * 1000;
}

/** Each kind has a new server, lest its growth hide in memory that the last one left. */
async function measureKind(
  bench: Bench,
  upstream: Upstream,
  kind: Kind,
  [small, large]: [number, number],
  defer: Defer,
): Promise<Row[]> {
  const outside = await createClient(await bench.floor(), upstream);
  const stockade = await startGated(bench, upstream, defer);
  const box = await createClient(stockade, upstream);
  const { slots } = await stockade.settle();
  const agent = slots.flatMap((slot) => pidsIn(groupOf(stockade.instance, slot)));
  const watches = Object.entries({ server: watchPeak([stockade.pid]), agent: watchPeak(agent) });
  await fetchFile(box, kind.ours, small);
  const early = watches.map(([who, growth]) => ({ who, growth, afterSmall: growth() }));
  const { ours, direct, squid } = await interleave(
    { rounds: bench.scale(3, 1), warmUps: 0, signal: bench.signal },
    {
      direct: () => fetchFile(outside, kind.direct, large),
      ours: () => fetchFile(box, kind.ours, large),
      squid: () => fetchFile(outside, kind.squid, large),
    },
  );
  const what = `A download of ${large.toLocaleString('en-US')} MiB, ${kind.name}`;
  return [
    compareMedians(what, ours, 'direct', direct, 5),
    compareMedians(what, ours, 'Squid', squid),
    ...early.map(
      ({ who, growth, afterSmall }): Row => ({
        what: `Peak growth of the ${who}'s memory, ${kind.name}`,
        unit: 'MB',
        value: growth() / MB,
        baseline: { name: `after ${small} MiB`, value: afterSmall / MB },
        samples: 1,
      }),
    ),
  ];
}

export const download: Section = {
  name: 'download',
  summary: '1 GiB through the gate, and the memory that it takes',
  needs: ['nginx', 'squid'],
  async measure(bench, defer) {
    const upstream = await startUpstream(bench.scratch, defer);
    await startSquid(upstream, defer);
    const sizes: [number, number] = [bench.scale(128, 2), bench.scale(1024, 16)];
    // Random, since a search for secrets would race through zeros. Flushed, so that no sample pays for the writing.
    const block = randomBytes(MiB);
    for (const size of sizes) await writeFile(`${upstream.dir}/${size}`, Array(size).fill(block), { flush: true });
    const rows: Row[] = [];
    for (const kind of KINDS) rows.push(...(await scoped((later) => measureKind(bench, upstream, kind, sizes, later))));
    return rows;
  },
};
