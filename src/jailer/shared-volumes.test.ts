import { closeSync, readdirSync, utimesSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { scratchDirectory } from '../../test/support/scratch.ts';
import { MiB } from '../core/units.ts';
import { SharedVolumes } from './shared-volumes.ts';
import { vetVolumesDir } from './volumes-dir.ts';

const ID = 'a'.repeat(24);

test("a worker shares a volume's device with its own successor, and another waits until that has gone", async () => {
  const [claim, runDir] = [vetVolumesDir(scratchDirectory()), scratchDirectory()];
  const [first, other] = [new SharedVolumes(claim, runDir), new SharedVolumes(claim, scratchDirectory())];
  await first.create(ID, 16 * MiB);
  const path = other.pathOf(ID);
  const held = [await first.loopOf(path), await new SharedVolumes(claim, runDir).loopOf(path)];
  const waiting = other.loopOf(path);
  const outcome = await Promise.race([waiting, sleep(200, 'kept out')]);
  for (const { fd } of held) closeSync(fd);
  closeSync((await waiting).fd);
  expect([held[1].device, outcome]).toEqual([held[0].device, 'kept out']);
});

test("a draft that a crash left goes, and another worker's stays", async () => {
  const claim = vetVolumesDir(scratchDirectory());
  for (const name of ['old', 'new']) writeFileSync(`${claim}/drafts/${name}`, '');
  utimesSync(`${claim}/drafts/old`, 0, 0);
  await new SharedVolumes(claim, scratchDirectory()).create(ID, 16 * MiB);
  expect(readdirSync(`${claim}/drafts`)).toEqual(['new']);
});
