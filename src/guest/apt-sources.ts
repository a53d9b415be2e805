const SOURCES = '/etc/apt/sources.list';
/** Where Debian's own images name the public mirror. */
const IMAGE_SOURCES = '/etc/apt/sources.list.d/debian.sources';

/**
 * The apt preset names a mirror of Debian, and the release of the built-in images. Another release gets its own
 * packages from that mirror. Any other system keeps its sources, since Debian's packages would wreck it.
 */
export function fitAptSources(
  files: Record<string, string>,
  read: (path: string) => string | undefined,
): Record<string, string> {
  const sources = files[SOURCES];
  if (sources === undefined) return files;
  const release = read('/etc/os-release') ?? '';
  const field = (name: string): string | undefined => new RegExp(`^${name}=["']?([a-z]+)`, 'm').exec(release)?.[1];
  const suite = field('ID') === 'debian' ? field('VERSION_CODENAME') : undefined;
  if (!suite) return Object.fromEntries(Object.entries(files).filter(([path]) => !path.startsWith('/etc/apt/')));
  return {
    ...files,
    [SOURCES]: sources.replace(/^(deb \S+ )[a-z]+/gm, `$1${suite}`),
    ...(read(IMAGE_SOURCES) !== undefined && { [IMAGE_SOURCES]: '' }),
  };
}
