import { closeSync } from 'node:fs';
import koffi from 'koffi';
import { StockadeError } from '../core/errors.ts';
import { CAPTURE } from '../core/host-paths.ts';
import { AF, SOCK, socket } from '../core/sockets.ffi.ts';
import { withoutSignals } from './process.ffi.ts';

const NETLINK_NETFILTER = 12;

const STAYS_INSIDE = `ip daddr 127.0.0.0/8 accept; ip daddr ${CAPTURE.ownAddress} accept; ip6 daddr ::1 accept`;

/**
 * Every address is routed to loopback. TPROXY hands TCP to the agent's listener with its destination unchanged, so the
 * kernel tracks no connections. Anything else is dropped as it is sent, which fails the sender's call at once.
 */
export const CAPTURE_RULES = `table inet stockade {
  chain arriving { type filter hook prerouting priority mangle; policy drop
    ${STAYS_INSIDE}; meta l4proto tcp tproxy to :${CAPTURE.port} accept; }
  chain leaving { type filter hook output priority mangle; policy drop
    ${STAYS_INSIDE}; meta l4proto tcp accept; }
}`;

/** Gives what loads the rules into the network namespace that the calling thread is in. */
export function captureRules(): () => void {
  const nft = koffi.load('libnftables.so.1');
  const open = nft.func('void* nft_ctx_new(uint32_t)');
  const keepErrors = nft.func('int nft_ctx_buffer_error(void*)');
  const run = nft.func('int nft_run_cmd_from_buffer(void*, str)');
  const errors = nft.func('str nft_ctx_get_error_buffer(void*)');
  const free = nft.func('void nft_ctx_free(void*)');
  return () => {
    // The library would end the process if this failed.
    closeSync(socket(AF.NETLINK, SOCK.DGRAM, NETLINK_NETFILTER));
    const context = open(0);
    keepErrors(context);
    // The library takes a wait that a signal has cut short for a failure, and each runc that ends sends one.
    const failure =
      withoutSignals(() => run(context, CAPTURE_RULES)) === 0 ? undefined : String(errors(context)).split('\n')[0];
    free(context);
    if (failure === undefined) return;
    throw new StockadeError('unsupported', `This kernel cannot lead a sandbox's traffic to the gate (${failure})`, {
      hint: 'It needs the modules nf_tables and nft_tproxy.',
    });
  };
}
