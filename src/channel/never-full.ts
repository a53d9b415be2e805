import { Duplex } from 'node:stream';

/**
 * A socket whose writes never wait. Node's HTTP/2 stops reading while a write of its own is waiting, so two peers that
 * both fill their socket would wait for each other for ever. One end of a session must therefore use this. It holds no
 * more than the other end's windows allow, so that end must be a trusted one.
 */
export function neverFull(socket: Duplex): Duplex {
  const wrapper = new Duplex({
    allowHalfOpen: false,
    read: () => void socket.resume(),
    writev(chunks, done) {
      socket.cork();
      for (const { chunk } of chunks) socket.write(chunk);
      socket.uncork();
      done();
    },
    final: (done) => void socket.end(done),
    destroy: (error, done) => done(socket.destroy() && error),
  });
  socket.on('data', (chunk) => wrapper.push(chunk) || socket.pause());
  socket.on('error', () => {}).once('close', () => wrapper.destroy());
  // An end that was passed on would make Node shut down its side, and fail an assertion if the session wrote meanwhile.
  socket.once('end', () => wrapper.destroy());
  return wrapper;
}
