import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { request } from 'node:https';
import { json } from 'node:stream/consumers';
import { z } from 'zod';
import { StockadeError } from '../core/errors.ts';
import { WORKER_NAME } from '../link/peers.ts';
import { POD_AUDIENCE } from '../link/protocol.ts';

/** Where the API server is, and the directory that has this pod's own `token` and `ca.crt`. */
export interface KubernetesApi {
  host: string;
  port: number;
  accountDir: string;
}

const TIMEOUT_MS = 5000;

const REVIEW = z.object({
  status: z.object({
    authenticated: z.literal(true),
    // An authenticator that knows nothing of audiences names none, and would accept a token meant for anything.
    audiences: z.array(z.string()).refine((all) => all.includes(POD_AUDIENCE)),
    user: z.object({
      username: z.string(),
      extra: z.object({
        'authentication.kubernetes.io/pod-name': z.tuple([z.string().regex(WORKER_NAME)]),
        'authentication.kubernetes.io/pod-uid': z.tuple([z.string().regex(/^[0-9a-f-]{1,64}$/)]),
      }),
    }),
  }),
});

/** Unset outside a pod. */
export function ownKubernetesApi(env: NodeJS.ProcessEnv): KubernetesApi | undefined {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = env;
  const accountDir = '/var/run/secrets/kubernetes.io/serviceaccount';
  return host ? { host, port: Number(port ?? 443), accountDir } : undefined;
}

async function postReview({ host, port, accountDir }: KubernetesApi, token: string): Promise<unknown> {
  // The kubelet replaces both files in time.
  const [own, ca] = await Promise.all(['token', 'ca.crt'].map((name) => readFile(`${accountDir}/${name}`, 'utf8')));
  const sent = request({
    ...{ host, port, ca, method: 'POST', agent: false },
    path: '/apis/authentication.k8s.io/v1/tokenreviews',
    headers: { Authorization: `Bearer ${own?.trim()}`, 'Content-Type': 'application/json' },
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const spec = { token, audiences: [POD_AUDIENCE] };
  sent.on('error', () => {}).end(JSON.stringify({ apiVersion: 'authentication.k8s.io/v1', kind: 'TokenReview', spec }));
  const [response] = await once(sent, 'response');
  if (response.statusCode < 300) return json(response);
  response.resume();
  throw new Error(`it answered ${response.statusCode}`);
}

/** Gives the pod that the token is bound to, if it runs as this ServiceAccount. */
export async function reviewPodToken(
  api: KubernetesApi,
  { namespace, serviceAccount }: { namespace: string; serviceAccount: string },
  token: string,
): Promise<{ name: string; uid: string }> {
  const reply = await postReview(api, token).catch((cause: unknown) => {
    throw new StockadeError(
      'unavailable',
      `Kubernetes did not review the token: ${StockadeError.from(cause).message}`,
      {
        hint: 'Replicas need their own ServiceAccount token, and the right to create tokenreviews.',
        cause,
      },
    );
  });
  const user = REVIEW.safeParse(reply).data?.status.user;
  if (user?.username !== `system:serviceaccount:${namespace}:${serviceAccount}`) {
    throw new StockadeError('unauthenticated', "The token is not that of a worker's pod", {
      hint: `Project one with the audience "${POD_AUDIENCE}", in a pod of the ServiceAccount that cluster.pods names.`,
    });
  }
  const [name] = user.extra['authentication.kubernetes.io/pod-name'];
  const [uid] = user.extra['authentication.kubernetes.io/pod-uid'];
  return { name, uid };
}
