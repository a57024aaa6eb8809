//! Turns `USER[:GROUP]` into ids by the cell's own `/etc/passwd` and `/etc/group`, as `docker run`
//! does: a number needn't be listed, and then its group is 0 and its home is `/`.

use std::io::{self, Read};
use std::path::Path;

use rustix::fs::FileType;

use super::tree::{Node, Tree};
use crate::error::{Context, Error, Result, printable};

/// The largest table that is read.
pub const TABLE_MAX: u64 = 16 << 20;
/// The most groups that a process can have, as on Linux.
const GROUPS_MAX: usize = 65_536;

/// Whom a process runs as.
#[derive(Debug, PartialEq, Eq)]
pub struct User {
    /// Its id.
    pub uid: u32,
    /// Its own group's.
    pub gid: u32,
    /// Its own group, and unless that was given, those that list it as a member.
    pub groups: Vec<u32>,
    /// An absolute path.
    pub home: String,
}

impl User {
    /// The one that `text` names in a cell that has these files.
    pub fn find(tree: &Tree, text: &str) -> Result<Self> {
        let table = |path| read(tree, path).context(format_args!("read the cell's {path}"));
        Self::parse(text, &table("/etc/passwd")?, &table("/etc/group")?)
    }

    /// The same, given the text of both tables.
    pub fn parse(text: &str, passwd: &str, groups: &str) -> Result<Self> {
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let user = if user.is_empty() { "0" } else { user };
        let (uid, row) = lookup(passwd, user).ok_or_else(|| unknown("user", user, "passwd"))?;
        let gid = match group {
            "" => row.get(3).and_then(|gid| id(gid)).unwrap_or(0),
            _ => {
                let found = lookup(groups, group);
                found.ok_or_else(|| unknown("group", group, "group"))?.0
            }
        };
        let mut all = vec![gid];
        if let ("", Some(name)) = (group, row.first()) {
            let lists = |members: &&str| members.split(',').any(|member| member == *name);
            let joined = rows(groups).filter(|(_, row)| row.get(3).is_some_and(lists));
            all.extend(joined.map(|(gid, _)| gid).take(GROUPS_MAX - 1));
        }
        all.sort_unstable();
        all.dedup();
        let home = row.get(5).filter(|home| home.starts_with('/'));
        Ok(Self {
            uid,
            gid,
            groups: all,
            home: (*home.unwrap_or(&"/")).into(),
        })
    }
}

/// A table's text. A missing one is empty.
fn read(tree: &Tree, path: &str) -> io::Result<String> {
    let found = tree.find(Path::new(path))?;
    let mut bytes = Vec::new();
    match &found.node {
        Node::Missing => {}
        Node::Text(text) => bytes.extend(*text),
        Node::Host { share, within, .. } if found.is(FileType::RegularFile) => {
            let file = tree.open(*share, within)?;
            if file.take(TABLE_MAX + 1).read_to_end(&mut bytes)? as u64 > TABLE_MAX {
                let why = format!("it is larger than {} MiB", TABLE_MAX >> 20);
                return Err(io::Error::other(why));
            }
        }
        _ => return Err(io::Error::other("not a regular file")),
    }
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// The rows that are well formed, with their ids. Both tables have the id third.
fn rows(table: &str) -> impl Iterator<Item = (u32, Vec<&str>)> {
    let lines = table.lines().map(str::trim);
    let lines = lines.filter(|line| !line.starts_with('#') && !line.contains('\0'));
    lines.filter_map(|line| {
        let row: Vec<_> = line.splitn(7, ':').collect();
        Some((id(row.get(2)?)?, row))
    })
}

/// The id for a name or number, and its row if it has one. A number is never taken for a name.
fn lookup<'a>(table: &'a str, key: &str) -> Option<(u32, Vec<&'a str>)> {
    let by_number = |number| {
        let row = rows(table).find(|row| row.0 == number);
        row.unwrap_or((number, Vec::new()))
    };
    match id(key) {
        Some(number) => Some(by_number(number)),
        None => (rows(table).find(|row| row.1[0] == key))
            .or_else(|| (key == "root").then(|| by_number(0))),
    }
}

fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

fn unknown(what: &str, key: &str, table: &str) -> Error {
    Error::Config(format!(
        "the cell has no {what} '{}': give a name from its /etc/{table}, or a number below {}",
        printable(key),
        u32::MAX
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PASSWD: &str = "# app:x:1:1\n\nbroken\n7:x:0:0\napp:x:1000:100::/srv:/bin/sh\r\n";
    const GROUP: &str = "users:x:100:app\nwheel:x:10:other,app\napps:x:11:apple\n";

    #[test]
    fn names_and_numbers() {
        let cases: [(_, _, _, &[u32], _); 7] = [
            ("app", 1000, 100, &[10, 100], "/srv"),
            ("1000", 1000, 100, &[10, 100], "/srv"),
            ("app:apps", 1000, 11, &[11], "/srv"),
            ("7", 7, 0, &[0], "/"),
            ("root:", 0, 0, &[0], "/"),
            (":5", 0, 5, &[5], "/"),
            ("", 0, 0, &[0], "/"),
        ];
        for (text, uid, gid, groups, home) in cases {
            let user = User::parse(text, PASSWD, GROUP).unwrap();
            let found = (user.uid, user.gid, &user.groups[..], &user.home[..]);
            assert_eq!(found, (uid, gid, groups, home), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_table_changes_a_number(table in "[a1:,/#\n\0]{0,60}", uid in 0..12u32) {
            let user = User::parse(&uid.to_string(), &table, &table).unwrap();
            prop_assert_eq!(user.uid, uid);
            prop_assert!(user.groups.contains(&user.gid) && user.home.starts_with('/'));
        }
    }
}
