/** A part that is built on the core services. */
export interface Feature<T> {
  services: T;
  /** Called once the last server's sandboxes have been taken back. Whatever it keeps in storage is named before that. */
  start?(): Promise<void>;
  /** Called once no request can come, while the worker, the log and the store are still open. */
  close?(killSandboxes?: boolean): Promise<void>;
}
