const PATHS = {
  sandbox: 'M8 1.8l5.5 3v6.4L8 14.2l-5.5-3V4.8zM2.7 5L8 8l5.3-3M8 8v6',
  session: 'M13.5 8a5.5 5.5 0 1 1-1.8-4.1M12.5 1.5v3h-3M6.8 6l3 2-3 2z',
  deployment: 'M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zM2 8h12M8 2c-3 3.5-3 8.5 0 12M8 2c3 3.5 3 8.5 0 12',
  approval: 'M2 9l2-6h8l2 6v4H2zM2 9h3.5l1 1.8h3l1-1.8H14',
  search: 'M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.4 10.4L14 14',
  spend: 'M3 13.5v-4M6.3 13.5v-8M9.7 13.5V8M13 13.5v-11',
  template: 'M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3',
  snapshot: 'M2 5h2.8L6 3h4l1.2 2H14v8H2zM8 6.8a2 2 0 1 0 0 4 2 2 0 0 0 0-4z',
  volume: 'M3 4c0-2.5 10-2.5 10 0S3 6.5 3 4v8c0 2.5 10 2.5 10 0V4M3 8c0 2.5 10 2.5 10 0',
  policy: 'M8 1.8l5 1.8v4.2c0 3-2 5.2-5 6.4-3-1.2-5-3.4-5-6.4V3.6z',
  secret: 'M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 0 1 5 0V7',
  key: 'M5 8a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM7.2 8.8L13.5 2.5M11.5 4.5l2 2',
  command: 'M3 4.5L6.5 8 3 11.5M8.5 12H13',
  code: 'M5.5 4.5L2 8l3.5 3.5M10.5 4.5L14 8l-3.5 3.5',
  network: 'M2.5 5.5h11L11 3M13.5 10.5h-11L5 13',
  model: 'M8 2c.5 3.6 2.4 5.5 6 6-3.6.5-5.5 2.4-6 6-.5-3.6-2.4-5.5-6-6 3.6-.5 5.5-2.4 6-6z',
  tool: 'M6 2v3M10 2v3M4 5h8v2.5a4 4 0 0 1-8 0zM8 11.5V14',
  file: 'M4 2h5l3.5 3.5V14H4zM9 2v3.5h3.5',
  folder: 'M2 3.5h4L7.5 5H14v8H2z',
  denial: 'M8 2.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11zM4.2 4.2l7.6 7.6',
  menu: 'M2.5 4h11M2.5 8h11M2.5 12h11',
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
