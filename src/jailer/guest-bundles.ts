import { existsSync, mkdirSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { baseOfProgram, layerOfBase } from '../core/base-layer.ts';
import { hostPaths } from '../core/host-paths.ts';
import type { Makings } from './memory-fit.ts';
import { attach, MOUNT_ATTR, openIdMapped } from './mounts.ffi.ts';

interface Layers {
  hasLayer(id: string): boolean;
  openLayer(id: string): Promise<string>;
}

type Guest = Pick<Makings, 'shape' | 'guestBundle'>;

export const bundleOfProgram = (program: string): string => `${hostPaths.programs}/${program}/guest`;

export const programOfBundle = (bundle: string): string => basename(dirname(bundle));

/** A bundle from another worker is for a guest's eyes only. A microVM's monitor would run from it, on the host's kernel. */
function standInFor(shelf: Layers, { shape, guestBundle }: Guest): string | undefined {
  const layer = layerOfBase(baseOfProgram(programOfBundle(guestBundle)));
  return shape.tier === 'gvisor' && shelf.hasLayer(layer) ? layer : undefined;
}

export function hasBundle(shelf: Layers, guest: Guest): boolean {
  return existsSync(guest.guestBundle) || standInFor(shelf, guest) !== undefined;
}

/** Gives the directory to show to the guest: this host's own if it has that build, or else one on the slot's stage. */
export async function stageBundle(shelf: Layers, guest: Guest, stage: string, userNamespace: number): Promise<string> {
  const layer = existsSync(guest.guestBundle) ? undefined : standInFor(shelf, guest);
  if (layer === undefined) return guest.guestBundle;
  const place = `${stage}/bundle`;
  mkdirSync(place);
  const sealed = MOUNT_ATTR.RDONLY | MOUNT_ATTR.NOSUID | MOUNT_ATTR.NODEV;
  attach(openIdMapped(await shelf.openLayer(layer), userNamespace, sealed), place);
  return place;
}
