//! A VMM with no more than it takes to run Linux from an initramfs, for `cargo xtask compare`.
//!
//! The machine has KVM's own interrupt controllers and timer, a serial port and perhaps a balloon. It
//! has no firmware, ACPI or PCI. It is a test tool, and isn't confined.

mod balloon;
mod boot;
mod bus;
mod cpu;
mod machine;
mod mp_table;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Result;
use clap::Parser;

use bus::Bus;
use machine::Machine;

/// Runs Linux under KVM until it reboots, with its console on standard input and output
#[derive(Parser)]
struct Args {
    /// The kernel, as an ELF file
    #[arg(long, value_name = "VMLINUX")]
    kernel: PathBuf,
    /// Its initramfs
    #[arg(long, value_name = "FILE")]
    initrd: PathBuf,
    /// Its memory, which is private and anonymous in the host
    #[arg(long, value_name = "MIB", default_value_t = 512, value_parser = clap::value_parser!(u64).range(64..=3072))]
    memory: u64,
    /// How many vCPUs it has
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=8))]
    cpus: u8,
    /// More for its command line, after "console=ttyS0 reboot=k panic=-1"
    #[arg(long, value_name = "TEXT", default_value = "")]
    cmdline: String,
    /// Offer it the Pager hypercalls, if the host has them
    #[arg(long)]
    pager: bool,
    /// Give it a balloon with free page reporting
    #[arg(long)]
    balloon: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let machine = Arc::new(Machine::new(args.memory << 20)?);
    let has_pager = args.pager && machine.enable_pager()?;
    if args.pager && !has_pager {
        eprintln!("linux-vm: this host has no Pager hypercalls, so the guest goes without");
    }
    let bus = Arc::new(Bus::new(&machine, args.balloon)?);
    let cmdline = format!(
        "console=ttyS0 reboot=k panic=-1 {} {}",
        bus.cmdline(),
        args.cmdline
    );
    let entry = boot::load(&machine, &args.kernel, &args.initrd, &cmdline)?;
    mp_table::write(machine.memory, args.cpus)?;
    let vcpus = (0..args.cpus).map(|index| cpu::create(&machine, index, has_pager));
    let vcpus = vcpus.collect::<Result<Vec<_>>>()?;
    boot::enter(machine.memory, &vcpus[0], entry)?;

    let (ends, end) = mpsc::channel();
    for vcpu in vcpus {
        let (bus, ends) = (bus.clone(), ends.clone());
        thread::spawn(move || ends.send(cpu::run(vcpu, &bus)));
    }
    drop(ends);
    thread::spawn(move || bus.forward_input());
    end.recv()?
}
