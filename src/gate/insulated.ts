import { Duplex } from 'node:stream';

/**
 * Keeps Node's HTTP/2 from the native handle of a TLS socket. When a write to a connection that was reset fails at once,
 * that handle calls back into the session while it is still parsing, which reads freed memory and ends the process.
 */
export function insulated(socket: Duplex): Duplex {
  const wrapper = new Duplex({
    read: () => void socket.resume(),
    writev(chunks, done) {
      socket.cork();
      // A write that fails closes the socket.
      for (const [index, { chunk }] of chunks.entries())
        socket.write(chunk, index === chunks.length - 1 ? () => done() : undefined);
      socket.uncork();
    },
    final: (done) => void socket.end(() => done()),
    destroy: (error, done) => done(socket.destroy() && error),
  });
  socket.on('data', (chunk) => wrapper.push(chunk) || socket.pause());
  socket.once('end', () => wrapper.push(null));
  // What came before an orderly end is still to be read.
  socket.once('close', () => socket.readableEnded || wrapper.destroy());
  // Node would answer an end with its own, and then fail an assertion if the session had more to write.
  return wrapper.once('end', () => wrapper.destroy());
}
