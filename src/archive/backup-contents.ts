import { statSync } from 'node:fs';
import type { Template } from '../catalogue/template.ts';
import { hostPaths } from '../core/host-paths.ts';
import type { Image } from '../core/image.ts';
import type { DeploymentRecord } from '../deployments/deployment-record.ts';
import type { SandboxRecord } from '../sandboxes/sandbox.ts';
import type { SessionRecord } from '../sessions/session-record.ts';
import type { Store } from '../store/store.ts';
import { type ColdCopy, groundOf } from './cold-copies.ts';

/** The entries of a backup, in this order. Ids are those of the server that made it. */
export type Label =
  | { kind: 'audit-head' | 'database' }
  | { kind: 'base'; name: string; build: string }
  /** The top layer of `image`. What lies under it has come before. A paused sandbox's disk counts as a layer. */
  | { kind: 'layer'; image: Image; storedBytes: number }
  | { kind: 'volume'; id: string; sizeBytes: number }
  /** An object of the cold storage in the state directory. */
  | { kind: 'cold'; name: string }
  /** The content of a session's object, from the embedded store. */
  | { kind: 'object'; name: string };

/** Tells two builds of a base apart, even if they have one name. Undefined if this host has none of that name. */
export function buildOf(base: string): string | undefined {
  return statSync(`${hostPaths.images}/${base}`, { bigint: true, throwIfNoEntry: false })?.mtimeNs.toString();
}

export type RecordTable = 'templates' | 'sandboxes' | 'sessions' | 'deployments';

/** The rows that name what root keeps. Their sealed fields stay sealed. */
export async function readRows({ db }: Store) {
  const recordsOf = async <T>(table: RecordTable): Promise<T[]> =>
    (await db.selectFrom(table).select('record').execute()).map(({ record }) => JSON.parse(record));
  const copies = await db.selectFrom('cold_copies').selectAll().where('sealed_key', 'is not', null).execute();
  return {
    templates: await recordsOf<Template>('templates'),
    // A deployment starts again from its version, so its idle sandbox is of no more use than a running one.
    sandboxes: (await recordsOf<SandboxRecord>('sandboxes')).map((one) =>
      one.deployment ? { ...one, paused: undefined } : one,
    ),
    sessions: await recordsOf<SessionRecord>('sessions'),
    deployments: await recordsOf<DeploymentRecord>('deployments'),
    volumes: await db.selectFrom('volumes').selectAll().execute(),
    objects: await db.selectFrom('objects').select('blob').where('place', 'is', null).execute(),
    copies: new Map<string, ColdCopy>(copies.map((copy) => [copy.version, copy])),
  };
}

export type Rows = Awaited<ReturnType<typeof readRows>>;

export function filesOf({ environment: { image }, disk }: SandboxRecord | SessionRecord): Image {
  return disk === undefined ? image : { ...image, layers: [...image.layers, disk] };
}

/** All that must be on the machine for these rows to work. Paused sandboxes come first, since they may be resumed. */
export function imagesOf({ templates, sandboxes, sessions, deployments, copies }: Rows): Image[] {
  const ofVersions = templates.flatMap(({ versions }) =>
    versions.map(({ id, cold, environment: { image } }) => {
      const copy = cold && copies.get(id);
      return copy ? groundOf(image, copy) : image;
    }),
  );
  const deployed = deployments.flatMap(({ versions }) => versions.map(({ environment }) => environment.image));
  return [
    ...sandboxes.filter(({ paused }) => paused).map(filesOf),
    ...sessions.map(filesOf),
    ...deployed,
    ...ofVersions,
  ];
}

/** The image up to each of its layers, lowest first. */
export function stepsOf(image: Image): Image[] {
  return image.layers.map((_, index) => ({ ...image, layers: image.layers.slice(0, index + 1) }));
}

export const keyOfImage = ({ base = '', layers }: Image): string => [base, ...layers].join();
