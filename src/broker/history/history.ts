import type { BrokerCall } from '../broker-call.ts';
import type { Exchange, HistoryApi, Json } from './exchange.ts';

export class History {
  async expand(_call: BrokerCall, _api: HistoryApi, body: Json): Promise<Json> {
    return body;
  }

  record(_call: BrokerCall, _exchange: Exchange): void {}

  async remove(_project: string, _session: string, _actor?: string): Promise<void> {}
}
