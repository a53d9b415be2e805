/** Like `Promise.all`, but it fails only when every step is over, so that what they share can then be taken away. */
export async function allOver<const T extends readonly unknown[]>(
  steps: T,
): Promise<{ -readonly [K in keyof T]: Awaited<T[K]> }> {
  await Promise.allSettled(steps);
  return Promise.all(steps);
}
