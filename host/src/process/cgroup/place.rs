//! Where the caller may make cgroups without leaving any limit that it is under.
//!
//! Version 1 has a hierarchy for each controller, and a child of the caller's own cgroup will do.
//! In version 2 a cgroup that has processes gives no controller to its children, unless it is the
//! root. So the new one goes beside the caller's, provided that no limit is set on that.

use std::fs;
use std::path::{Path, PathBuf};

/// What a cgroup can limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    Memory,
    Cpu,
    Pids,
}

impl Controller {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Cpu, Self::Pids];

    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpu => "cpu",
            Self::Pids => "pids",
        }
    }
}

/// A directory, and those of the wanted controllers that it has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub path: PathBuf,
    pub is_unified: bool,
    pub controllers: Vec<Controller>,
}

/// The parents for a cell's cgroups.
pub fn parents(wanted: &[Controller]) -> Vec<Place> {
    let parent = |own: Place| match own.is_unified {
        true => unified_parent(own),
        false => Some(own),
    };
    own(wanted).into_iter().filter_map(parent).collect()
}

/// The caller's own cgroups. The unified one is given the controllers that no other has.
pub fn own(wanted: &[Controller]) -> Vec<Place> {
    let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let [membership, mounts] =
        ["/proc/self/cgroup", "/proc/thread-self/mountinfo"].map(|it| read(it).unwrap_or_default());
    own_cgroups(&membership, &mounts, wanted)
}

fn own_cgroups(membership: &str, mounts: &str, wanted: &[Controller]) -> Vec<Place> {
    let (mut left, mut places) = (wanted.to_vec(), Vec::new());
    let mut lines: Vec<_> = (membership.lines())
        .filter_map(|line| line.split_once(':')?.1.split_once(':'))
        .collect();
    lines.sort_by_key(|(names, _)| names.is_empty());
    for (names, path) in lines {
        let is_unified = names.is_empty();
        let is_its =
            |it: &mut Controller| is_unified || names.split(',').any(|name| name == it.name());
        let controllers: Vec<_> = left.extract_if(.., is_its).collect();
        let Some(first) = controllers.first() else {
            continue;
        };
        let option = (!is_unified).then_some(first.name());
        let path = mounts
            .lines()
            .rev()
            .find_map(|mount| locate(mount, option, path));
        places.extend(path.map(|path| Place {
            path,
            is_unified,
            controllers,
        }));
    }
    places
}

/// Where a line of `mountinfo` shows a cgroup, if it is of that controller's hierarchy, or else of
/// the unified one.
fn locate(mount: &str, controller: Option<&str>, cgroup: &str) -> Option<PathBuf> {
    let (place, filesystem) = mount.split_once(" - ")?;
    let (mut place, mut filesystem) = (place.split(' ').skip(3), filesystem.split(' '));
    let (kind, options) = (filesystem.next()?, filesystem.nth(1)?);
    let is_its = match controller {
        Some(name) => kind == "cgroup" && options.split(',').any(|option| option == name),
        None => kind == "cgroup2",
    };
    let rest = Path::new(cgroup).strip_prefix(place.next()?).ok()?;
    // A cgroup outside the caller's namespace is shown with dots.
    (is_its && !rest.starts_with("..")).then_some(Path::new(place.next()?).join(rest))
}

fn unified_parent(own: Place) -> Option<Place> {
    let read = |folder: &Path, name| fs::read_to_string(folder.join(name));
    let granting = |folder: &Path| {
        let names = read(folder, "cgroup.subtree_control").ok()?;
        let mut controllers = own.controllers.clone();
        controllers.retain(|it| names.split_whitespace().any(|name| name == it.name()));
        let (path, is_unified) = (folder.to_owned(), true);
        (!controllers.is_empty()).then_some(Place {
            path,
            is_unified,
            controllers,
        })
    };
    let is_set = |name| {
        read(&own.path, name).is_ok_and(|it| !it.trim().is_empty() && !it.starts_with("max"))
    };
    const LIMITS: [&str; 8] = [
        "memory.max",
        "memory.high",
        "memory.swap.max",
        "cpu.max",
        "pids.max",
        "io.max",
        "cpuset.cpus",
        "cpuset.mems",
    ];
    granting(&own.path)
        .or_else(|| granting(own.path.parent()?).filter(|_| !LIMITS.into_iter().any(is_set)))
}

#[cfg(test)]
mod tests {
    use super::Controller::*;
    use super::*;

    const MOUNTS: &str = "\
        22 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
        37 36 0:33 / /cg/cpu,cpuacct rw shared:4 - cgroup cgroup rw,cpu,cpuacct\n\
        38 36 0:34 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
        40 36 0:36 /box /cg/memory rw - cgroup cgroup rw,memory\n\
        46 36 0:42 / /cg/unified rw - cgroup2 cgroup2 rw\n";

    fn found(membership: &str) -> Vec<(PathBuf, bool, Vec<Controller>)> {
        let places = own_cgroups(membership, MOUNTS, &Controller::ALL).into_iter();
        places
            .map(|it| (it.path, it.is_unified, it.controllers))
            .collect()
    }

    #[test]
    fn each_controller_is_found_in_its_own_hierarchy() {
        let expected = [
            ("/cg/memory/a:b".into(), false, vec![Memory]),
            ("/cg/cpu,cpuacct".into(), false, vec![Cpu]),
            ("/cg/unified/user/x".into(), true, vec![Pids]),
        ];
        let hybrid =
            "0::/user/x\n4:memory:/box/a:b\n3:cpuset:/\n2:cpu,cpuacct:/\n1:name=systemd:/\n";
        assert_eq!(found(hybrid), expected);
        assert_eq!(
            found("0::/\n"),
            [("/cg/unified".into(), true, vec![Memory, Cpu, Pids])]
        );
    }

    #[test]
    fn a_cgroup_that_no_mount_shows_is_not_used() {
        for membership in [
            "4:memory:/boxes\n",
            "0::/../other\n",
            "8:pids:/\n",
            "",
            "junk",
        ] {
            assert_eq!(found(membership), [], "{membership}");
        }
    }

    #[test]
    fn a_sibling_never_escapes_a_limit() {
        let top = tempfile::tempdir().unwrap();
        let own = top.path().join("own");
        fs::create_dir(&own).unwrap();
        fs::write(
            top.path().join("cgroup.subtree_control"),
            "cpuset memory pids\n",
        )
        .unwrap();
        let parent = |name, value| {
            fs::write(own.join(name), value).unwrap();
            let (path, controllers) = (own.clone(), Controller::ALL.into());
            let place = unified_parent(Place {
                path,
                is_unified: true,
                controllers,
            });
            place.map(|it| (it.path, it.controllers))
        };
        assert_eq!(
            parent("cpu.max", "max 100000\n"),
            Some((top.path().into(), vec![Memory, Pids]))
        );
        assert_eq!(parent("pids.max", "100\n"), None);
        assert_eq!(
            parent("cgroup.subtree_control", "cpu\n"),
            Some((own.clone(), vec![Cpu]))
        );
    }
}
