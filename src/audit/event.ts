export const EVENT_TYPES = [
  'server.start',
  'server.stop',
  'sandbox.create',
  'sandbox.connect',
  'sandbox.deadline',
  'sandbox.end',
  'sandbox.limit',
  'sandbox.network',
  'sandbox.freeze',
  'sandbox.thaw',
  'sandbox.pause',
  'sandbox.resume',
  'sandbox.reset',
  'memory.store',
  'memory.refuse',
  'snapshot.create',
  'snapshot.archive',
  'snapshot.fetch',
  'template.build',
  'template.fail',
  'template.publish',
  'template.tag',
  'template.delete',
  'image.pull',
  'image.build',
  'image.refresh',
  'pool.set',
  'volume.create',
  'volume.delete',
  'volume.read',
  'volume.write',
  'storage.prune',
  'backup.create',
  'backup.restore',
  'command.start',
  'command.attach',
  'command.input',
  'command.signal',
  'command.end',
  'cell.start',
  'cell.end',
  'cell.context',
  'file.read',
  'file.write',
  'file.change',
  'file.inspect',
  'network.allow',
  'network.deny',
  'network.end',
  'network.violation',
  'network.limit',
  'network.close',
  'approval.request',
  'approval.allow',
  'approval.deny',
  'secret.set',
  'secret.delete',
  'secret.renew',
  'secret.rotate',
  'session.create',
  'session.start',
  'session.exit',
  'session.stop',
  'session.end',
  'session.resume',
  'session.delete',
  'deployment.deploy',
  'deployment.rollback',
  'deployment.restart',
  'deployment.switch',
  'deployment.fail',
  'deployment.exit',
  'deployment.stop',
  'deployment.token',
  'deployment.delete',
  'broker.deny',
  'model.call',
  'model.end',
  'model.deny',
  'budget.set',
  'budget.deny',
  'history.read',
  'history.delete',
  'object.url',
  'object.read',
  'object.write',
  'object.delete',
  'tool.call',
  'tool.end',
  'tool.deny',
  'tool.change',
  'tool.accept',
  'preview.request',
  'preview.link',
  'preview.forward',
  'worker.join',
  'worker.lost',
  'worker.cordon',
  'worker.forget',
  'config.reload',
  'alert',
  'audit.key',
  'audit.export',
  'audit.erase',
  'webhook.lost',
  'refusal',
  'dashboard.link',
  'dashboard.enter',
  'dashboard.leave',
  'key.create',
  'key.revoke',
  'project.set',
] as const;

export type EventType = (typeof EVENT_TYPES)[number];

export interface AuditEvent {
  type: EventType;
  project?: string;
  sandbox?: string;
  /** The id of a key, `token` for a sandbox's own token, or nothing for the server itself. */
  actor?: string;
  /** One line for people. */
  message: string;
  /** Never a key, a token, the value of a variable, or the content of a file. */
  details?: Record<string, unknown>;
  /** The same value in the two events that begin and end one thing. It is for subscribers, and is not stored. */
  pair?: unknown;
}

/** Whether `type` is `wanted`, or is of that kind, as `file.read` is of `file`. */
export function isOfType(type: string, wanted: string): boolean {
  return type === wanted || type.startsWith(`${wanted}.`);
}

export function clip(text: string, maxLength: number): string {
  return text.length <= maxLength ? text : `${text.slice(0, maxLength)}… (${text.length} characters in all)`;
}
