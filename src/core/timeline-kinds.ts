/** What a timeline can be narrowed to, each with its types of audit entries. */
export const TIMELINE_KINDS = {
  commands: ['command'],
  code: ['cell'],
  network: ['network', 'approval', 'preview'],
  models: ['model', 'budget'],
  tools: ['tool'],
  files: ['file', 'object'],
  denials: [
    ...['network', 'approval', 'model', 'budget', 'tool', 'broker'].map((kind) => `${kind}.deny`),
    'network.violation',
    'refusal',
    'alert',
  ],
};

export type TimelineKind = keyof typeof TIMELINE_KINDS;
