import { randomBytes } from 'node:crypto';
import { run } from './server.ts';

export const newMarker = () => `marker${randomBytes(12).toString('hex')}`;

/** Node cannot seek to a sparse file's data. */
const SCAN = `
import errno, json, os, sys
markers, roots = json.loads(sys.argv[1]), sys.argv[2:]
found = {marker: [] for marker in markers}
def pieces(fd):
    at = 0
    while True:
        try: at = os.lseek(fd, at, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO: return
            raise
        end = os.lseek(fd, at, os.SEEK_HOLE)
        for start in range(at, end, 1 << 22): yield os.pread(fd, min(end - start, (1 << 22) + 100), start)
        at = end
for root in roots:
    for directory, _, names in os.walk(root):
        for path in (os.path.join(directory, name) for name in names):
            if os.path.islink(path) or not os.path.isfile(path): continue
            try: fd = os.open(path, os.O_RDONLY)
            except FileNotFoundError: continue
            for marker in {marker for piece in pieces(fd) for marker in markers if marker.encode() in piece}:
                found[marker].append(path)
            os.close(fd)
print(json.dumps(found))
`;

/** For each named marker that is in any file of a server's, those files. */
export async function findMarkers({ dataDir, runDir, storeDir, instance }, markers) {
  const roots = [dataDir, runDir, storeDir, `/var/lib/stockade/disks/${instance}`];
  const { status, stdout, stderr } = await run('python3', [
    '-c',
    SCAN,
    JSON.stringify(Object.values(markers)),
    ...roots,
  ]);
  if (status !== 0) throw new Error(stderr);
  const found = JSON.parse(stdout);
  return Object.fromEntries(
    Object.entries(markers).flatMap(([name, text]) => (found[text].length > 0 ? [[name, found[text]]] : [])),
  );
}
