import { Socket, type SocketConstructorOpts } from 'node:net';
import type { Duplex } from 'node:stream';
import { neverFull } from '../channel/never-full.ts';
import { O_CLOEXEC } from '../core/libc.ffi.ts';
import { accept } from '../core/sockets.ffi.ts';
import { KiB } from '../core/units.ts';
import { Source } from './descriptors.ffi.ts';

/** All that the socket can hold. Node's own server would read a quarter of it at a time, each into a new buffer. */
const READ_BYTES = 256 * KiB;

function connectionOf(fd: number): Duplex {
  let buffer = Buffer.allocUnsafeSlow(READ_BYTES);
  const callback = (length: number): void => {
    socket.emit('data', buffer.subarray(0, length));
    // HTTP/2 copies what it is given at once, unless it has stopped reading.
    if (connection.readableLength > 0) buffer = Buffer.allocUnsafeSlow(READ_BYTES);
  };
  const socket = new Socket({ fd, onread: { buffer: () => buffer, callback } } as SocketConstructorOpts);
  const connection = neverFull(socket);
  return connection;
}

/** Accepts the servers that connect to the channel's socket. */
export function listenForServers(fd: number, serve: (connection: Duplex) => void): void {
  // The callback names its source, which would otherwise be collected as garbage, and stop watching.
  const source: Source = new Source(fd, () => serve(connectionOf(accept(source.fd, null, null, O_CLOEXEC))));
}
