import { z } from 'zod';
import type { BackupSummary, Backups } from '../../archive/backups.ts';
import type { ColdSnapshots } from '../../archive/cold-snapshots.ts';
import { send } from '../../core/frame-stream.ts';
import { bytesFrame, jsonFrame } from '../../core/frames.ts';
import { noteFailure } from '../failures.ts';
import { beginFrames } from './frame-reply.ts';
import type { Importer } from './import-routes.ts';
import { type Route, route } from './route.ts';

/** What `compose` adds to the services. */
export interface ArchiveServices {
  archive: { cold: ColdSnapshots; backups: Backups; importBackup?: Importer };
}

/** A backup holds up the removal of what is deleted, so a client that stops reading is cut off. */
const STALLED_BACKUP_MS = 300_000;

const archived = z.object({ id: z.string(), buildId: z.string(), bytes: z.int(), memoryDropped: z.boolean() });
export type ArchivedJson = z.output<typeof archived>;
export type BackupDone = BackupSummary;

export const ARCHIVE_ROUTES: Route[] = [
  route({
    method: 'post',
    path: '/cold-snapshots',
    summary: 'Move a snapshot to cold storage, which keeps its files only. Using it brings it back',
    body: z.strictObject({ snapshot: z.string().min(1).max(512) }),
    reply: archived,
    async handle({ services: { archive }, caller, body }) {
      const { template, version } = await archive.cold.archive(caller, body.snapshot);
      const memoryDropped = version.lostMemory !== undefined;
      return { id: template.id, buildId: version.id, bytes: archive.cold.bytesOf(version.id), memoryDropped };
    },
  }),
  route({
    method: 'post',
    path: '/backups',
    summary: 'Make a backup of the whole server, and send it as data frames. The last frame has its SHA-256',
    frames: 'reply',
    async handle({ services, caller, c }) {
      const { incoming, outgoing } = c.env;
      const hangUp = new AbortController();
      outgoing.once('close', () => hangUp.abort());
      const write = async (bytes: Buffer): Promise<void> => {
        if (!outgoing.headersSent) beginFrames(outgoing);
        const stalled = setTimeout(() => outgoing.destroy(), STALLED_BACKUP_MS);
        await send(outgoing, bytesFrame('data', bytes)).finally(() => clearTimeout(stalled));
      };
      try {
        outgoing.end(jsonFrame('done', await services.archive.backups.create(caller, write, hangUp.signal)));
      } catch (error) {
        if (!outgoing.headersSent) throw error;
        outgoing.end(jsonFrame('error', noteFailure(services, incoming, { actor: caller.id }, error)));
      }
    },
  }),
];
