import type { HostSettings } from '../config/config.ts';
import type { StartRequest } from '../worker/seam.ts';
import { Admission } from './admission.ts';

/** In a cluster, starts of one tier and with the same volumes have the same workers to choose from. */
export function laneOf({ policy, volumes }: StartRequest): string {
  return JSON.stringify([policy.tier, ...volumes.map(({ volume }) => volume)]);
}

/** A queue for each lane, so that a create whose workers are full holds up none that could go elsewhere. */
export class Lanes {
  readonly #limits: HostSettings['queue'];
  readonly #lanes = new Map<string, { admission: Admission; creates: number }>();

  constructor(limits: HostSettings['queue']) {
    this.#limits = limits;
  }

  run<T>(name: string, project: string, start: () => Promise<T>, signal: AbortSignal): Promise<T> {
    const lane = this.#lanes.get(name) ?? { admission: new Admission(this.#limits), creates: 0 };
    this.#lanes.set(name, lane);
    lane.creates++;
    return lane.admission.run(project, start, signal).finally(() => --lane.creates === 0 && this.#lanes.delete(name));
  }

  /** Call when room may have come free. */
  pump(): void {
    for (const { admission } of this.#lanes.values()) admission.pump();
  }
}
