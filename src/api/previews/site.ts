import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Caller } from '../../access/caller.ts';
import type { AuditEvent } from '../../audit/event.ts';
import type { StockadeError } from '../../core/errors.ts';
import type { Sandbox } from '../../sandboxes/sandbox.ts';
import type { Asker } from '../failures.ts';
import type { Kind, Pass } from './passes.ts';
import type { Guarded } from './permission.ts';

/** What a request is for: a port of a sandbox, or a deployment. Nothing here but `reach` wakes it. */
export interface Site {
  /** The sandbox's or the deployment's. */
  readonly id: string;
  readonly guarded: Guarded;
  readonly port: number;
  readonly token: string;
  readonly asker: Asker;
  /** In the audit log, as in "port 80". */
  readonly title: string;
  /** How a person gets a link. */
  readonly linkHint: string;
  hostFor(request: IncomingMessage): string;
  wrongToken(hint: string | undefined): StockadeError;
  event(type: AuditEvent['type'], actor: string, message: string, details: object): AuditEvent;
  issue(kind: Kind, issuer: Caller, path?: string): Pass & { secret: string };
  present(kind: Kind, secret: string): Pass | undefined;
  /** Gives what serves it, for as long as the response is open. */
  reach(response: ServerResponse, withToken: boolean): Promise<Served> | Served;
}

export interface Served {
  sandbox: Sandbox;
  port: number;
}

/** Where a request says that it is going, which need not exist. */
export interface Destination {
  find(): Site;
  /** Stands beside the code and the message in a refusal. */
  named: object;
}
