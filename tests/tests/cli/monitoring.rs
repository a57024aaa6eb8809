//! What the host's own `ps`, `top`, `free` and their kin say of a cell, by `/proc` and `/sys`.

use std::path::Path;

use paracell_tests::Run;

/// The lines that a script prints in a cell of 256 MiB and one CPU, with single spaces.
fn lines(script: &str) -> Vec<String> {
    let limits = ["-q", "--memory", "256m", "--cpus", "1", "-e", "LC_ALL=C"];
    let run = Run::cell("/bin/sh").options(limits).args(["-ec", script]);
    let outcome = run.output().success();
    assert!(outcome.stderr.is_empty(), "{outcome}");
    let squeeze = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    outcome.stdout.lines().map(squeeze).collect()
}

/// The words of the line that starts with `start`.
#[track_caller]
fn words<'a>(lines: &'a [String], start: &str) -> Vec<&'a str> {
    let line = lines.iter().find(|line| line.starts_with(start));
    let line = line.unwrap_or_else(|| panic!("no {start:?} in {lines:#?}"));
    line.split(' ').collect()
}

/// Starts process 2, and waits until it sleeps. The shell does that without another process.
const SLEEPER: &str = "nice -n 5 sleep 1000 &
    until read -r _ name state _ < /proc/2/stat && [ \"$name$state\" = '(sleep)S' ]; do :; done";

#[test]
fn ps_and_pgrep_see_only_the_cell() {
    let script = "ps -e -o pid=,ppid=,user=,ni=,tty=,comm=; pgrep -a sleep; ps -o stat= 2";
    let expected = [
        "1 0 root 0 ? sh",
        "2 1 root 5 ? sleep",
        "3 1 root 0 ? ps",
        "2 sleep 1000",
        "SN",
    ];
    assert_eq!(lines(&format!("{SLEEPER}; {script}")), expected);
}

#[test]
fn top_and_pmap_describe_its_tasks() {
    let lines = lines(&format!("{SLEEPER}; top -b -n 1; pmap -x 2; uptime"));
    assert_eq!(words(&lines, "Tasks:")[1..3], ["3", "total,"]);
    assert_eq!(words(&lines, "MiB Mem")[3..5], ["256.0", "total,"]);
    let sleep = words(&lines, "2 root 25 5");
    assert_eq!([sleep[7], sleep[11]], ["S", "sleep"]);
    // Its virtual and its resident size.
    assert_eq!(words(&lines, "total kB")[2..4], sleep[4..6]);
    assert!(lines.last().unwrap().contains("load average: "));
}

#[test]
fn free_vmstat_and_df_count_its_memory() {
    let lines = lines("head -c 32M /dev/zero > /tmp/big; free -m; vmstat -s -S M; df -m /tmp");
    let memory = words(&lines, "Mem:");
    assert_eq!([memory[1], memory[4]], ["256", "32"]);
    assert!((192..224).contains(&memory[3].parse::<u32>().unwrap()));
    assert_eq!(words(&lines, "Swap:")[1], "0");
    assert_eq!(words(&lines, "256 M")[2..], ["total", "memory"]);
    let disk = words(&lines, "tmpfs");
    assert_eq!([disk[1], disk[5]], ["256", "/tmp"]);
    assert!((192..224).contains(&disk[3].parse::<u32>().unwrap()));
}

#[test]
fn nproc_and_lscpu_count_its_cpus() {
    let lines = lines("nproc; nproc --all; getconf _NPROCESSORS_ONLN; lscpu");
    assert_eq!(lines[..3], ["1"; 3]);
    assert_eq!(words(&lines, "CPU(s):")[1], "1");
    assert_eq!(words(&lines, "Socket(s):")[1], "1");
    assert_eq!(words(&lines, "NUMA node0 CPU(s):")[3], "0");
}

#[test]
fn mount_and_findmnt_list_its_mounts() {
    let lines = lines(
        "mkdir '/tmp/a b'; mount -t tmpfs -o noexec scratch '/tmp/a b'
        findmnt -n -o FSTYPE,VFS-OPTIONS /sys/fs/cgroup; findmnt -n -o TARGET scratch; mount",
    );
    let expected = ["cgroup2 ro,nosuid,nodev,noexec,relatime", "/tmp/a b"];
    assert_eq!(lines[..2], expected);
    assert_eq!(words(&lines, "proc on /proc")[3..5], ["type", "proc"]);
}

#[test]
fn ipcs_lists_only_its_objects() {
    let lines = lines("ipcmk -M 1000 -S 3 -Q > /dev/null; ipcs | grep ^0x | cut -c 12-");
    assert_eq!(
        lines,
        ["0 root 644 0 0", "0 root 644 1000 0", "0 root 644 3"]
    );
}

#[test]
fn node_sizes_itself_by_the_cell() {
    let script = "node -p '[os.totalmem() >> 20, os.cpus().length, os.freemem() > 1e8].join()'";
    assert_eq!(lines(script), ["256,1,true"]);
}

#[test]
fn a_jvm_sizes_itself_by_the_cell() {
    if !Path::new("/usr/bin/java").exists() {
        return eprintln!("SKIPPED: there is no /usr/bin/java");
    }
    let flags = "-XX:MaxRAMPercentage=50 -XX:+PrintFlagsFinal -XshowSettings:system";
    let lines = lines(&format!("java {flags} -version 2>&1"));
    assert_eq!(words(&lines, "size_t MaxHeapSize")[3], "134217728");
    assert_eq!(words(&lines, "Provider:")[1], "cgroupv2");
    assert_eq!(words(&lines, "Effective CPU Count:")[3], "1");
}
