import type { Stream } from 'node:stream';
import { StockadeError } from '../core/errors.ts';
import { randomHex } from '../core/ids.ts';
import { wasCut } from '../core/splice.ts';
import { formatBytes, MiB } from '../core/units.ts';
import { Allowance } from './allowance.ts';
import { bodyOf, type HttpRequest } from './http-message.ts';
import type { Attempt, Outside, Question } from './outside.ts';
import { describe } from './recorder.ts';
import { overruled, violation } from './refusal.ts';

const MAX_BODY_BYTES = 8 * MiB;
const MAX_HELD_BYTES = 32 * MiB;

type Held = Attempt & { port: number };

/** What one sandbox has waiting for a person. */
export class Holding {
  readonly #outside: Outside;
  readonly #questions = new Allowance(16, 'requests waiting for approval');
  #bytes = 0;

  constructor(outside: Outside) {
    this.#outside = outside;
  }

  /** Resolves if a person allows it. The question is withdrawn if `asker` closes first. */
  async ask(attempt: Held, asker: Stream & { destroyed: boolean }, request?: Question['request']): Promise<void> {
    if (asker.destroyed) throw hungUp();
    const release = this.#questions.take();
    const question = randomHex(24);
    const withdraw = (): void => void this.#outside.withdraw(question).catch(() => {});
    asker.once('close', withdraw);
    const { allowed, reason } = await this.#outside
      .ask({ ...attempt, question, request })
      .catch((error: unknown) => ({ allowed: false, reason: StockadeError.from(error).message }));
    release();
    asker.off('close', withdraw);
    if (asker.destroyed) throw hungUp();
    if (allowed) return;
    const what = describe(attempt).replace(/^a /, 'A ');
    throw overruled(
      attempt.decision,
      `${what} needs approval under policy "${attempt.decision.policy}", and did not get it: ${reason}`,
    );
  }

  /** Reads the whole request, has it approved, and gives it with just the body that was shown. */
  async hold(
    attempt: Held,
    url: string,
    request: HttpRequest,
    asker: Stream & { destroyed: boolean },
  ): Promise<HttpRequest> {
    const { method, headers, body, upgrade } = request;
    const chunks: Buffer[] = [];
    let size = 0;
    body?.invite?.();
    try {
      for await (const chunk of body?.stream.iterator({ destroyOnReturn: false }) ?? []) {
        chunks.push(chunk);
        size += chunk.length;
        this.#bytes += chunk.length;
        if (size > MAX_BODY_BYTES)
          throw new StockadeError(
            'too_large',
            `a request that needs approval may have a body of ${formatBytes(MAX_BODY_BYTES)}`,
          );
        if (this.#bytes > MAX_HELD_BYTES)
          throw new StockadeError(
            'exhausted',
            `${formatBytes(MAX_HELD_BYTES)} of this sandbox's requests are waiting for approval`,
          );
      }
      if (body && wasCut(body.stream)) throw hungUp();
      if (body?.trailers().length) throw violation('it has trailers, which an approver is not shown');
      const bytes = Buffer.concat(chunks.splice(0));
      const shown: HttpRequest['headers'] = upgrade ? [...headers, ['Upgrade', upgrade]] : headers;
      await this.ask(attempt, asker, { method, url, headers: shown, bodyBase64: bytes.toString('base64') });
      return { ...request, body: body && bodyOf(bytes) };
    } catch (error) {
      body?.stream.resume();
      throw error instanceof StockadeError ? error : hungUp();
    } finally {
      this.#bytes -= size;
    }
  }
}

function hungUp(): StockadeError {
  return new StockadeError('sandbox_gone', 'The client hung up');
}
