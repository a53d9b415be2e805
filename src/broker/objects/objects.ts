export class Objects {
  async remove(_project: string, _session: string, _actor?: string): Promise<void> {}
}
