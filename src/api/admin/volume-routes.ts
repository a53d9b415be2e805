import { z } from 'zod';
import { MIN_VOLUME_BYTES } from '../../config/volumes-section.ts';
import { bodyChunks } from '../../core/request-body.ts';
import { formatBytes } from '../../core/units.ts';
import { volumeName } from '../../policy/volume-rules.ts';
import { hostDirectoriesFor } from '../../volumes/host-directories.ts';
import type { Volume } from '../../volumes/volume.ts';
import type { VolumeBenches } from '../../volumes/volume-benches.ts';
import type { VolumeContent } from '../../volumes/volume-content.ts';
import type { VolumeTokens } from '../../volumes/volume-tokens.ts';
import type { Volumes } from '../../volumes/volumes.ts';
import { stallSignal, volumePath } from '../e2b/volume-content.ts';
import { isoTime } from '../rest-context.ts';
import { type Route, route, time } from './route.ts';
import { sendTree, treeName } from './tree-transfer.ts';

/** What `compose` adds to the services. */
export interface VolumeServices {
  volumes: Volumes;
  volumeBenches: VolumeBenches;
  volumeTokens: VolumeTokens;
  volumeContent: VolumeContent;
}

const volumeSchema = z.object({
  id: z.string(),
  name: z.string(),
  kind: z.enum(['volume', 'host']),
  writable: z.boolean(),
  sizeBytes: z.int().nullable(),
  usedBytes: z.int().nullable(),
  sandboxes: z.array(z.string()),
  createdAt: time.nullable(),
});

export type VolumeJson = z.infer<typeof volumeSchema>;

function volumeJson(volume: Volume, usedBytes: number, sandboxes: string[] = []): VolumeJson {
  const { id, name, sizeBytes, createdAtMs } = volume;
  return { id, name, kind: 'volume', writable: true, sizeBytes, usedBytes, sandboxes, createdAt: isoTime(createdAtMs) };
}

const SIZE_ERROR = `expected a number of bytes, from ${formatBytes(MIN_VOLUME_BYTES)}`;

export const VOLUME_ROUTES: Route[] = [
  route({
    method: 'get',
    path: '/volumes',
    summary: "List the project's volumes, and the host directories that it may use",
    reply: z.array(volumeSchema),
    async handle({ services: { volumes, config }, caller }) {
      const own = volumes.list(caller);
      const used = await volumes.usedBytes();
      return [
        ...own.map((volume) => volumeJson(volume, used.get(volume.stored) ?? 0, volumes.usersOf(volume))),
        ...hostDirectoriesFor(config.current, caller.project).map(({ name, writable }) => ({
          ...{ id: name, name, kind: 'host' as const, writable, sizeBytes: null, usedBytes: null, createdAt: null },
          sandboxes: volumes.usersOfDirectory(caller.project, name),
        })),
      ];
    },
  }),
  route({
    method: 'post',
    path: '/volumes',
    summary: 'Make an empty volume',
    body: z.strictObject({
      name: volumeName,
      sizeBytes: z.int({ error: SIZE_ERROR }).min(MIN_VOLUME_BYTES, { error: SIZE_ERROR }).optional(),
    }),
    status: 201,
    reply: volumeSchema,
    async handle({ services: { volumes }, caller, body }) {
      const volume = await volumes.create(caller, body);
      return volumeJson(volume, (await volumes.usedBytes()).get(volume.stored) ?? 0);
    },
  }),
  route({
    method: 'delete',
    path: '/volumes/{id}',
    summary: 'Delete a volume, by its id or name, unless a sandbox has it mounted',
    reply: volumeSchema,
    handle: async ({ services: { volumes }, caller, id }) =>
      volumeJson(await volumes.remove(caller, volumes.idOf(caller, id)), 0),
  }),
  route({
    method: 'get',
    path: '/volumes/{id}/tree',
    summary: 'Copy a file or a tree out of a volume',
    query: z.object({ path: volumePath }),
    frames: 'reply',
    handle: ({ services: { volumes, volumeContent }, caller, id, query, c }) =>
      volumeContent.use(caller, volumes.idOf(caller, id), stallSignal(c.env.outgoing), async (call, { sizeBytes }) =>
        sendTree(c.env.outgoing, await call('volumePack', query), 2 * sizeBytes, "twice the volume's size"),
      ),
  }),
  route({
    method: 'put',
    path: '/volumes/{id}/tree',
    summary: 'Copy a file or a tree into a volume: to `path`, or under `name` inside it if that is a directory',
    query: z.object({ path: volumePath, name: treeName }),
    frames: 'request',
    handle: ({ services: { volumes, volumeContent }, caller, id, query, c }) =>
      volumeContent.use(caller, volumes.idOf(caller, id), stallSignal(c.env.outgoing), async (call) => {
        const isDirectory = c.req.query('path')?.endsWith('/') === true;
        await (await call('volumeUnpack', { ...query, isDirectory })).uploadFrames(bodyChunks(c.env.incoming));
      }),
  }),
];
