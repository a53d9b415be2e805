import { createServer, type Socket } from 'node:net';
import { pipeline } from 'node:stream/promises';
import { setImmediate as turn } from 'node:timers/promises';
import { RpcPeer } from '../../../core/rpc.ts';
import { Semaphore } from '../../../core/semaphore.ts';
import { MiB } from '../../../core/units.ts';
import { donated, type MonitorRequests } from '../monitor-protocol.ts';
import { VirtualMachine } from './virtual-machine.ts';

type Handlers = { [M in keyof MonitorRequests]: (request: MonitorRequests[M]) => unknown };

/**
 * The first process of a microVM's container. A guest may take QEMU over, so this, which has no privilege, does all the
 * talking to QEMU and to the guest, and the jailer does none. Only root can reach its sockets.
 */
function main(): void {
  process.title = 'stockade-monitor';
  let machine: VirtualMachine;
  let receiver: Socket | undefined;
  const handlers: Handlers = {
    start(plan) {
      machine = new VirtualMachine(plan);
      // The answer to whoever is waiting goes out first.
      machine.ended.catch(() => turn()).then(() => process.exit(1));
      return plan.restore ? machine.restore(plan.restore) : machine.boot();
    },
    async save() {
      const memory = await machine.stop();
      const socket = receiver as Socket;
      await pipeline(memory, socket);
      return socket.bytesWritten;
    },
    carryOn: () => machine.carryOn(),
  };
  const turns = new Semaphore(1);
  const handler = (method: string, request: unknown): Promise<unknown> =>
    turns.run(() => Promise.race([handlers[method as keyof Handlers](request as never), machine.ended]));

  createServer((socket) => {
    receiver?.destroy();
    receiver = socket.on('error', () => {});
  }).listen({ fd: donated('memoryOut') });
  createServer((socket) => new RpcPeer(socket, { name: 'the jailer', maxMessageBytes: MiB, handler })).listen({
    fd: donated('requests'),
  });
}

main();
