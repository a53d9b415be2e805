import type { SandboxServices } from '../api/services.ts';
import { BuiltIns } from '../catalogue/built-ins.ts';
import { Catalogue } from '../catalogue/catalogue.ts';
import { Storage } from '../catalogue/storage.ts';
import { TemplateRows } from '../catalogue/template-rows.ts';
import { Commands } from '../sandboxes/commands.ts';
import { Creation } from '../sandboxes/creation.ts';
import { Guests } from '../sandboxes/guests.ts';
import { LayerArchives } from '../sandboxes/layer-archives.ts';
import { Lives } from '../sandboxes/lives.ts';
import { Metrics } from '../sandboxes/metrics.ts';
import { Origins } from '../sandboxes/origins.ts';
import { Pools } from '../sandboxes/pools.ts';
import { Reboots } from '../sandboxes/reboots.ts';
import { Sandboxes, type SandboxesParts } from '../sandboxes/sandboxes.ts';
import { Snapshots } from '../sandboxes/snapshots.ts';
import { StartCommands } from '../sandboxes/start-command.ts';
import { StartedTemplates } from '../sandboxes/started-templates.ts';
import { Workbenches } from '../sandboxes/workbenches.ts';

/** Sandboxes, and what they are made from. Call `close` when the warm pools are empty. */
export async function composeSandboxes(
  given: Omit<SandboxesParts, 'catalogue' | 'storage'>,
): Promise<{ services: SandboxServices; started: StartedTemplates; close(): Promise<void> }> {
  const { store, worker, secrets, audit, log } = given;
  const storage = await Storage.open(store, worker, log);
  const builtIns = await BuiltIns.open({ storage, worker, audit, log });
  let isServing = true;
  storage.addRoots(() => (isServing ? builtIns.current().values() : []));
  const catalogue = await Catalogue.open({ rows: new TemplateRows(store, secrets), storage, builtIns, audit, log });
  const parts = { ...given, catalogue, storage };
  const sandboxes = new Sandboxes(parts);
  const guests = new Guests(sandboxes, worker, audit, (visit) => lives.wake(visit));
  const commands = new Commands(guests, worker, audit);
  const startCommands = new StartCommands(commands);
  const reboots = new Reboots(parts, sandboxes, startCommands);
  const lives: Lives = new Lives(parts, sandboxes, reboots);
  const workbenches = new Workbenches({ ...parts, sandboxes, guests, commands });
  const started = await StartedTemplates.open({ ...parts, workbenches, startCommands });
  const origins = new Origins(parts, started);
  const creation = new Creation(parts, sandboxes, startCommands, origins);
  const layerArchives = new LayerArchives({ workbenches, storage, lives });
  const snapshots = new Snapshots({ ...parts, sandboxes, creation, origins, lives, reboots, layerArchives });
  const metrics = new Metrics(sandboxes, worker);
  return {
    services: {
      ...{ storage, builtIns, catalogue, sandboxes, guests, commands, startCommands, creation, lives },
      ...{ workbenches, layerArchives, snapshots, metrics, pools: new Pools(parts, started) },
    },
    started,
    async close() {
      isServing = false;
      const bases = [...builtIns.current().values()];
      builtIns.close();
      await storage.release(bases);
    },
  };
}
