type Step = () => unknown;

/** Runs a set-up that registers how to undo each step. If it fails, they are undone, last first. */
export async function withUndo<T>(setUp: (undo: (step: Step) => void) => Promise<T>): Promise<T> {
  const steps: Step[] = [];
  try {
    return await setUp((step) => void steps.push(step));
  } catch (error) {
    for (const step of steps.reverse()) {
      try {
        await step();
      } catch {
        // The first failure is the one worth reporting, and the other steps must still run.
      }
    }
    throw error;
  }
}
