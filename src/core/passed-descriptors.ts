const [SOL_SOCKET, SCM_RIGHTS] = [1, 1];

/** Where the parts lie, after the `msghdr` itself. There is room for six descriptors. */
export const MESSAGE = { vector: 56, rights: 72, firstFd: 88, data: 112 };

/**
 * Fills `memory`, which ends with its data, so that `sendmsg` or `recvmsg` can take it as a whole when it lies at the
 * address `base`. The data must not be empty, or no descriptor goes with it.
 */
export function layOutMessage(memory: Buffer, base: bigint, fds: number[]): Buffer {
  const rightsBytes = fds.length > 0 ? 16 + 4 * fds.length : 0;
  const at = (offset: number): bigint => base + BigInt(offset);
  const header = [0, 0, at(MESSAGE.vector), 1, at(MESSAGE.rights), rightsBytes, 0];
  const words = [...header, at(MESSAGE.data), memory.length - MESSAGE.data, rightsBytes];
  memory.set(new Uint8Array(BigUint64Array.from(words, BigInt).buffer));
  memory.set(new Uint8Array(Int32Array.of(SOL_SOCKET, SCM_RIGHTS, ...fds).buffer), MESSAGE.rights + 8);
  return memory;
}
