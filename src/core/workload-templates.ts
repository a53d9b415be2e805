/** The built-in templates that are made when they are first wanted. Each comes after the one that it is made from. */
export const WORKLOAD_TEMPLATES = ['code-interpreter-v1', 'browser', 'desktop'] as const;
export type WorkloadTemplate = (typeof WORKLOAD_TEMPLATES)[number];

export const isWorkloadTemplate = (name: string): name is WorkloadTemplate =>
  WORKLOAD_TEMPLATES.some((template) => template === name);
