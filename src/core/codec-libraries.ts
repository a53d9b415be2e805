/**
 * Node 20 reads none of these formats. Debian's dpkg needs all three libraries, so the host has them, and set-up
 * copies them beside the agent.
 */
export const CODEC_LIBRARIES = { zstd: 'libzstd.so.1', xz: 'liblzma.so.5', bzip2: 'libbz2.so.1' } as const;
