import { expect, test } from 'vitest';
import { GiB } from '../../core/units.ts';
import { QEMU_FDS, qemuArguments } from './arguments.ts';

function optionsOf(emulated) {
  const machine = { cpus: 2, memoryBytes: GiB + 1, processes: 64, emulated };
  const args = qemuArguments({ machine, kernel: '6.12', tscKhz: 2_000_000, hasVolumes: false });
  return (flag) => args.filter((_, index) => args[index - 1] === flag);
}

test('KVM is the only accelerator unless emulation is asked for, and comes as a descriptor', () => {
  const values = optionsOf(false);
  const fd = 3 + QEMU_FDS.indexOf('kvm');
  expect(values('-accel')).toEqual([`kvm,device=/dev/fdset/${fd}`]);
  expect(values('-add-fd')).toContain(`fd=${fd},set=${fd}`);
  expect(values('-append')[0]).not.toMatch(/mitigations|tsc_early_khz/);
  expect(optionsOf(true)('-add-fd')).not.toContain(`fd=${fd},set=${fd}`);
});

test.each([false, true])('with emulation %s, a guest has two devices, no network and no virtualisation', (emulated) => {
  const values = optionsOf(emulated);
  const devices = new Set(values('-device').map((device) => device.split(',')[0]));
  expect([...devices]).toEqual(['virtio-serial-device', 'virtserialport', 'vhost-user-fs-device']);
  expect(values('-nic')).toEqual(['none']);
  expect(values('-cpu')[0].split(',')).toEqual(expect.arrayContaining(['vmx=off', 'svm=off']));
  expect(values('-sandbox')).toEqual(['on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny']);
  expect(values('-m')).toEqual(['1024M']);
});
