//! `spec` and `features`: what the runtime says of itself.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use linux_abi::Capabilities;
use oci_spec::runtime::Spec;
use rustix::process::{getegid, geteuid};
use serde_json::json;

use super::{SPEC_VERSION, hooks, mounts, print_line};
use crate::error::{Context, Result, printable};

#[derive(clap::Args)]
pub struct Args {
    /// The directory to write it in
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    /// Make one that needs no root
    #[arg(long)]
    rootless: bool,
}

pub fn write(args: &Args) -> Result<()> {
    let mut spec = json!(match args.rootless {
        true => Spec::rootless(geteuid().as_raw(), getegid().as_raw()),
        false => Spec::default(),
    });
    (spec["ociVersion"], spec["hostname"]) = (SPEC_VERSION.into(), "paracell".into());
    spec["process"]["terminal"] = true.into();
    let path = args.bundle.join("config.json");
    let written =
        File::create_new(&path).and_then(|mut it| it.write_all(format!("{spec:#}\n").as_bytes()));
    written.context(format_args!("make {}", printable(&path)))
}

pub fn features() -> Result<()> {
    let words = |prefix: &str, list: &str| {
        Vec::from_iter(list.split(' ').map(|it| format!("{prefix}{it}")))
    };
    let flags = mounts::FLAGS
        .iter()
        .flat_map(|it| [it.0, it.1])
        .flat_map(|it| [it.into(), format!("r{it}")]);
    let capabilities = Capabilities::all()
        .iter_names()
        .filter(|it| it.1.bits().is_power_of_two());
    let features = json!({
        "ociVersionMin": "1.0.0",
        "ociVersionMax": SPEC_VERSION,
        "hooks": hooks::NAMES,
        "mountOptions": Vec::from_iter(flags.chain(words("", mounts::PLAIN))),
        "linux": {
            "namespaces": words("", "cgroup ipc mount network pid user uts"),
            "capabilities": Vec::from_iter(capabilities.map(|it| format!("CAP_{}", it.0))),
            "cgroup": {"v1": true, "v2": true, "systemd": true, "systemdUser": true, "rdma": false},
            "seccomp": {
                "enabled": true,
                "actions": words("SCMP_ACT_", "ALLOW ERRNO KILL KILL_PROCESS KILL_THREAD LOG TRACE TRAP"),
                "operators": words("SCMP_CMP_", "EQ GE GT LE LT MASKED_EQ NE"),
                "archs": ["SCMP_ARCH_X86_64"],
            },
            "apparmor": {"enabled": false},
            "selinux": {"enabled": false},
            "intelRdt": {"enabled": false},
            "mountExtensions": {"idmap": {"enabled": false}},
        },
        "annotations": {"paracell.version": env!("CARGO_PKG_VERSION")},
    });
    print_line(format_args!("{features:#}"))
}
