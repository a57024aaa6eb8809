//! Sound documents that use every part of the specification that the runtime looks at.

use serde_json::{Value, json};

use super::seccomp::Profile;
use crate::Input;

const PATHS: &str = "/mnt /etc /etc/passwd /up /far/file /loop /proc /sys /dev /dev/pts /dev/shm \
                     /sys/fs/cgroup ../../data / /mnt/file";
const SOURCES: &str = "data data/file rootfs/up /dev/null /sys /proc/self /bench/data missing";
const KINDS: &str = "bind bind tmpfs tmpfs proc sysfs devpts mqueue cgroup overlay";
const OPTIONS: &str = "ro rbind rw rro nosuid noexec bind rshared tmpcopyup mode=755 size=1m idmap";
/// What a string in one may become.
pub const WORDS: &str = "/ /mnt /up /far /loop /dev /dev/null rootfs data ../data bind tmpfs ro rbind \
    pid network user uts ipc mount cgroup time /proc/self/ns/net /proc/self/ns/user net.core.somaxconn \
    net/../kernel kernel.domainname kernel.shmmax vm.swappiness paracell.platform paracell.isolation \
    paracell.gate kvm address-space trap CAP_KILL RLIMIT_NOFILE RLIMIT_AS SCMP_ACT_NOTIFY SCMP_ACT_LOG \
    A=b HOME=/ max 1048576 memory.max pids.max a-b.slice:c:d a:b:c rshared unconfined 1.0.2 2.0 \
    memory cpu pids unified limit path vm personality intelRdt timeOffsets netDevices uidMappings";

pub fn process() -> Value {
    json!({
        "args": ["sh", "-c"],
        "env": ["PATH=/bin", "A=1", "A=2"],
        "cwd": "/",
        "user": {"uid": 1000, "gid": 1000, "umask": 18, "additionalGids": [5, 5]},
        "capabilities": {"bounding": ["CAP_KILL"], "effective": ["CAP_CHOWN"], "ambient": []},
        "rlimits": [{"type": "RLIMIT_NOFILE", "soft": 1, "hard": 1024}],
        "noNewPrivileges": true,
        "oomScoreAdj": 1,
        "apparmorProfile": "unconfined",
    })
}

pub fn resources() -> Value {
    json!({
        "memory": {"limit": 64 << 20, "swap": 64 << 20, "swappiness": 0, "disableOOMKiller": false},
        "cpu": {"quota": 50_000, "period": 100_000, "shares": 2, "cpus": "0"},
        "pids": {"limit": 100},
        "blockIO": {"weight": 10, "throttleReadBpsDevice": [{"major": 8, "minor": 0, "rate": 1}]},
        "hugepageLimits": [{"pageSize": "2MB", "limit": 0}],
        "network": {"classID": 1, "priorities": [{"name": "lo", "priority": 1}]},
        "rdma": {"a": {"hcaHandles": 1}},
        "unified": {"memory.high": "max"},
        "devices": [{"allow": false, "access": "rwm"}],
    })
}

fn hooks() -> Value {
    let hook = json!([{"path": "/missing", "args": ["a"], "env": ["A=1"], "timeout": 1}]);
    json!({"createRuntime": hook, "poststop": hook})
}

pub fn least_config() -> Value {
    let process = json!({"args": ["sh"], "cwd": "/", "user": {"uid": 0, "gid": 0}});
    json!({"ociVersion": "1.0.2", "root": {"path": "rootfs"}, "process": process, "linux": {}})
}

pub fn config(input: &mut Input) -> Value {
    let mounts = input.list(3, |input| {
        let options = input.list(2, |input| input.word(OPTIONS));
        let [destination, kind, source] = [PATHS, KINDS, SOURCES].map(|it| input.word(it));
        json!({"destination": destination, "type": kind, "source": source, "options": options})
    });
    let kinds = ["pid", "network", "ipc", "uts", "user"];
    let mut namespaces = Vec::from(kinds.map(|it| json!({"type": it, "path": ""})));
    namespaces.push(json!({"type": "mount"}));
    let mapping = json!([{"containerID": 0, "hostID": 1000, "size": 1}]);
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs", "readonly": true},
        "hostname": "a",
        "domainname": "b",
        "process": process(),
        "mounts": mounts,
        "hooks": hooks(),
        "annotations": {"paracell.gate": "trap", "paracell.platform": "process", "other": "a"},
        "linux": {
            "namespaces": namespaces,
            "uidMappings": mapping,
            "gidMappings": mapping,
            "sysctl": {"kernel.msgmax": "1", "net.ipv4.ip_forward": "1"},
            "cgroupsPath": "a-b.slice:c:d",
            "resources": resources(),
            "devices": [{"path": "/dev/null", "type": "c", "major": 1, "minor": 3, "fileMode": 438}],
            "seccomp": input.one_in(4).then(|| Profile::new(input).document()),
            "rootfsPropagation": "rprivate",
            "maskedPaths": [input.word(PATHS)],
            "readonlyPaths": ["/proc/sys"],
            "personality": {"domain": "LINUX"},
        },
    })
}

pub fn state(input: &mut Input) -> Value {
    json!({
        "version": 1,
        "bundle": "/bench",
        "rootfs": "/bench/rootfs",
        "created": "2000-01-01T00:00:00Z",
        "annotations": {},
        "hooks": hooks(),
        "pid": 0,
        "birth": "",
        "is_ready": true,
        "cgroup": (!input.one_in(4)).then(|| json!({"path": "a", "is_systemds": false})),
        "resources": {"memory": {"limit": 64 << 20}, "pids": {"limit": 9}, "unified": {"a": "b"}},
    })
}
