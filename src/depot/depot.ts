import type { Worker } from '../worker/seam.ts';

/** The fleet, with what must last kept in S3. */
export class Depot implements Worker {
  readonly #inner: Worker;

  constructor(inner: Worker) {
    this.#inner = inner;
  }

  readonly recover: Worker['recover'] = (...given) => this.#inner.recover(...given);
  readonly setPools: Worker['setPools'] = (...given) => this.#inner.setPools(...given);
  readonly start: Worker['start'] = (...given) => this.#inner.start(...given);
  readonly setLife: Worker['setLife'] = (...given) => this.#inner.setLife(...given);
  readonly setTerms: Worker['setTerms'] = (...given) => this.#inner.setTerms(...given);
  readonly setGate: Worker['setGate'] = (...given) => this.#inner.setGate(...given);
  readonly stop: Worker['stop'] = (...given) => this.#inner.stop(...given);
  readonly usage: Worker['usage'] = (...given) => this.#inner.usage(...given);
  readonly strain: Worker['strain'] = (...given) => this.#inner.strain(...given);
  readonly inspect: Worker['inspect'] = (...given) => this.#inner.inspect(...given);
  readonly readMeters: Worker['readMeters'] = (...given) => this.#inner.readMeters(...given);
  readonly status: Worker['status'] = (...given) => this.#inner.status(...given);
  readonly capture: Worker['capture'] = (...given) => this.#inner.capture(...given);
  readonly checkpoint: Worker['checkpoint'] = (...given) => this.#inner.checkpoint(...given);
  readonly createVolume: Worker['createVolume'] = (...given) => this.#inner.createVolume(...given);
  readonly buildImage: Worker['buildImage'] = (...given) => this.#inner.buildImage(...given);
  readonly stored: Worker['stored'] = (...given) => this.#inner.stored(...given);
  readonly remove: Worker['remove'] = (...given) => this.#inner.remove(...given);
  readonly open: Worker['open'] = (...given) => this.#inner.open(...given);
  readonly dial: Worker['dial'] = (...given) => this.#inner.dial(...given);
  readonly take: Worker['take'] = (...given) => this.#inner.take(...given);
  readonly shutGates: Worker['shutGates'] = (...given) => this.#inner.shutGates(...given);
  readonly close: Worker['close'] = (...given) => this.#inner.close(...given);
}
