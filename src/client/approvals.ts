import type { Approval, WholeApproval } from '../approvals/approval.ts';
import type { ApprovalEvent } from '../approvals/approvals.ts';
import { ADMIN, type ApiClient } from './api-client.ts';

const pathOf = (id: string): string => `${ADMIN}/approvals/${encodeURIComponent(id)}`;

export const approvalsOn = (api: ApiClient) => ({
  list: (): Promise<Approval[]> => api.call('GET', `${ADMIN}/approvals`),
  get: (id: string): Promise<WholeApproval> => api.call('GET', pathOf(id)),
  /** With `digest`, only if that is the request's. */
  approve: (id: string, json: { digest?: string } = {}): Promise<Approval> =>
    api.call('POST', `${pathOf(id)}/approve`, { json }),
  /** The program that asked is shown `note`. */
  deny: (id: string, json: { digest?: string; note?: string } = {}): Promise<Approval> =>
    api.call('POST', `${pathOf(id)}/deny`, { json }),
  /** Each request that waits, and then each that comes or is settled. It resolves once the server is watching. */
  async watch({ signal }: { signal?: AbortSignal } = {}): Promise<AsyncGenerator<ApprovalEvent>> {
    const left = new AbortController();
    const call = { signal: signal ? AbortSignal.any([signal, left.signal]) : left.signal };
    const frames = await api.frames('GET', `${ADMIN}/approval-events`, call);
    return (async function* () {
      try {
        for await (const frame of frames) yield (frame as { value: ApprovalEvent }).value;
      } finally {
        left.abort();
      }
    })();
  },
});
