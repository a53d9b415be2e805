const RESERVED = /^\/(proc|sys|dev|\.stockade[^/]*)(\/|$)/;

/** Why volumes cannot be mounted at these paths in one sandbox, if they cannot. */
export function mountPathsProblem(paths: string[]): string | undefined {
  for (const [index, path] of paths.entries()) {
    const shown = JSON.stringify(path.slice(0, 200));
    const isPlain = /^(\/(?!\.\.?(\/|$))[^/\p{Cc}]+)+$/u.test(path) && Buffer.byteLength(path) <= 255;
    if (!isPlain) return `${shown} is not an absolute path of up to 255 bytes, below the root and with no "." or ".."`;
    if (RESERVED.test(path) || path === '/etc') return `${shown} is the sandbox's own`;
    // One sandbox could otherwise swap a directory of a shared volume for a link while another mounts on it.
    const other = paths.find((candidate, at) => at !== index && `${path}/`.startsWith(`${candidate}/`));
    if (other) return `${shown} is at or under ${JSON.stringify(other)}, where another is mounted`;
  }
  return undefined;
}
