import koffi from 'koffi';
import { CODEC_LIBRARIES } from '../../core/codec-libraries.ts';
import { StockadeError } from '../../core/errors.ts';
import { MiB } from '../../core/units.ts';
import { refused } from './tar-entry.ts';

/** As much as `zstd --long` and `xz -9` need. */
const MAX_WINDOW_LOG = 27;
const MAX_XZ_MEMORY_BYTES = 160 * MiB;

export type Codec = keyof typeof CODEC_LIBRARIES;

export interface Step {
  read: number;
  written: number;
  /** All that has been read so far is a whole number of streams. */
  whole: boolean;
}

export interface Decoder {
  /** `isLast` says that no input follows. */
  step(input: Buffer, output: Buffer, isLast: boolean): Step;
  close(): void;
}

type Library = ReturnType<typeof koffi.load>;

const addressOf = (bytes: Buffer): bigint => (bytes.length === 0 ? 0n : koffi.address(bytes));

/** The libraries keep pointers to their state, so it must lie outside V8's heap, where small arrays can move. */
const allocate = (words: number): BigUint64Array => new BigUint64Array(new ArrayBuffer(words * 8));

function zstd(library: Library): Decoder {
  const WINDOW_LOG_MAX = 100;
  const decompress = library.func('long ZSTD_decompressStream(void*, void*, void*)');
  const context = library.func('void* ZSTD_createDCtx()')();
  library.func('long ZSTD_DCtx_setParameter(void*, int, int)')(context, WINDOW_LOG_MAX, MAX_WINDOW_LOG);
  const [from, to] = [allocate(3), allocate(3)];
  return {
    step(input, output) {
      from.set([addressOf(input), BigInt(input.length), 0n]);
      to.set([addressOf(output), BigInt(output.length), 0n]);
      const status: number = decompress(context, to, from);
      if (status < 0) throw refused(`zstd says: ${library.func('str ZSTD_getErrorName(long)')(status)}`);
      return { read: Number(from[2]), written: Number(to[2]), whole: status === 0 };
    },
    close: () => library.func('long ZSTD_freeDCtx(void*)')(context),
  };
}

/** `lzma_stream` and `bz_stream` both have a pointer and a count at word 0 for input, and at word 3 for output. */
function advance(stream: BigUint64Array, input: Buffer, output: Buffer, run: () => boolean): Step {
  stream.set([addressOf(input), BigInt(input.length)], 0);
  stream.set([addressOf(output), BigInt(output.length)], 3);
  const whole = run();
  const left = (word: number): number => Number(BigInt.asUintN(32, stream[word] as bigint));
  return { read: input.length - left(1), written: output.length - left(4), whole };
}

function xz(library: Library): Decoder {
  const [RUN, FINISH, CONCATENATED] = [0, 3, 8];
  const [OK, STREAM_END, MEMLIMIT_ERROR] = [0, 1, 6];
  const code = library.func('int lzma_code(void*, int)');
  const stream = allocate(32);
  library.func('int lzma_stream_decoder(void*, uint64_t, uint32_t)')(stream, MAX_XZ_MEMORY_BYTES, CONCATENATED);
  return {
    step: (input, output, isLast) =>
      advance(stream, input, output, () => {
        const status: number = code(stream, isLast ? FINISH : RUN);
        if (status === OK || status === STREAM_END) return status === STREAM_END;
        throw refused(
          status === MEMLIMIT_ERROR ? 'its xz data needs too much memory' : 'its xz data is cut or corrupt',
        );
      }),
    close: () => library.func('void lzma_end(void*)')(stream),
  };
}

function bzip2(library: Library): Decoder {
  const [OK, STREAM_END] = [0, 4];
  const begin = library.func('int BZ2_bzDecompressInit(void*, int, int)');
  const decompress = library.func('int BZ2_bzDecompress(void*)');
  const end = library.func('int BZ2_bzDecompressEnd(void*)');
  const stream = allocate(16);
  begin(stream, 0, 0);
  return {
    step: (input, output) =>
      advance(stream, input, output, () => {
        const status: number = decompress(stream);
        if (status === OK) return false;
        if (status !== STREAM_END) throw refused('its bzip2 data is corrupt');
        // Parallel compressors write several streams in a row.
        end(stream);
        begin(stream, 0, 0);
        return true;
      }),
    close: () => end(stream),
  };
}

export function openDecoder(codec: Codec): Decoder {
  let library: Library;
  try {
    library = koffi.load(CODEC_LIBRARIES[codec]);
  } catch (cause) {
    throw new StockadeError('unsupported', `The archive is in the ${codec} format, which this host cannot read`, {
      hint: `Install ${CODEC_LIBRARIES[codec]} there, and restart the server.`,
      cause,
    });
  }
  return { zstd, xz, bzip2 }[codec](library);
}
