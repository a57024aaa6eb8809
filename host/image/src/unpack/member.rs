//! What one member of a layer does to the tree. It replaces whatever has its name, except that a
//! directory over a directory changes only the attributes. A name that starts with `.wh.` is a
//! whiteout.

use std::fs::File;
use std::io::{BufRead, Read};
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use rustix::fs::FileType;
use tar::EntryType;

use super::tree::{MAX_PATH, Node, Tree, WRITE, join};
use crate::archive::{self, Member};
use crate::error::{Host, Result, Within, fail, shown};

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// AUFS's own files, which old images have.
const RESERVED: &[u8] = b".wh..wh.";

pub fn apply(tree: &mut Tree, member: &Member, data: &mut impl BufRead) -> Result<()> {
    let names = archive::names(&member.path)?;
    let Some((&name, parents)) = names.split_last() else {
        if !member.kind.is_dir() {
            fail!("the root must be a directory");
        }
        return tree.insert(b"", node(member)?);
    };
    if parents.iter().any(|name| name.starts_with(WHITEOUT)) {
        return Ok(());
    }
    let parent = tree.resolve(parents)?;
    if name.starts_with(WHITEOUT) {
        return white_out(tree, parents, &parent, name);
    }
    tree.make_directories(&parent)?;
    let path = join(&parent, name);
    if member.kind.is_hard_link() {
        let target = format_args!("its target, {}", shown(&member.link));
        return link(tree, &path, &member.link).within(target);
    }
    let node = node(member)?;
    let kind = node.kind();
    if kind.is_dir() && tree.get(&path).is_some_and(|old| old.kind().is_dir()) {
        return tree.insert(&path, node);
    }
    tree.remove(&path)?;
    tree.insert(&path, node)?;
    match kind {
        FileType::Directory => tree.disk.directory(&path).cannot(WRITE),
        FileType::Symlink => tree.disk.symlink(&path, &member.link).cannot(WRITE),
        FileType::RegularFile => {
            let file = tree.disk.file(&path, member.permissions & 0o111 != 0);
            fill(&file.cannot(WRITE)?, member, data)
        }
        _ => tree.disk.file(&path, false).cannot(WRITE).map(drop),
    }
}

fn white_out(tree: &mut Tree, parents: &[&[u8]], parent: &[u8], name: &[u8]) -> Result<()> {
    // A layer that turns a directory into a link may white out what the directory held. That isn't
    // meant for what the link leads to.
    let written = parents.join(&b'/');
    let mut above = (0..=written.len()).filter(|&at| written.get(at).is_none_or(|&it| it == b'/'));
    let is_new_link =
        |path: &[u8]| tree.is_new(path) && tree.get(path).is_some_and(|it| it.kind().is_symlink());
    match &name[WHITEOUT.len()..] {
        _ if above.any(|at| is_new_link(&written[..at])) => Ok(()),
        _ if name == OPAQUE => tree.make_opaque(parent),
        _ if name.starts_with(RESERVED) => Ok(()),
        b"" | b"." | b".." => fail!("the whiteout names no file"),
        hidden => tree.white_out(&join(parent, hidden)),
    }
}

fn link(tree: &mut Tree, path: &[u8], target: &[u8]) -> Result<()> {
    let mut names = archive::names(target)?;
    let name = names.pop().unwrap_or_default();
    let target = join(&tree.resolve(&names)?, name);
    if target != path {
        tree.remove(path)?;
    }
    let node = match tree.get(&target) {
        Some(node) if node.kind().is_dir() => fail!("it is a directory"),
        Some(node) => node.clone(),
        None => fail!("it is not in the image"),
    };
    tree.insert(path, node)?;
    if target != path {
        tree.disk.link(path, &target).cannot(WRITE)?;
    }
    Ok(())
}

fn node(member: &Member) -> Result<Rc<Node>> {
    let kind = match member.kind {
        EntryType::Regular => FileType::RegularFile,
        EntryType::Directory => FileType::Directory,
        EntryType::Symlink => FileType::Symlink,
        EntryType::Char => FileType::CharacterDevice,
        EntryType::Block => FileType::BlockDevice,
        EntryType::Fifo => FileType::Fifo,
        other => fail!("its tar type, '{}', is unknown", shown(&[other.as_byte()])),
    };
    let mut node = Node {
        xattrs: member.xattrs.clone(),
        mtime: member.mtime,
        len: member.len,
        ..Node::default()
    };
    let attributes = &mut node.attributes;
    attributes.mode = kind.as_raw_mode() | member.permissions;
    (attributes.uid, attributes.gid) = (member.uid, member.gid);
    (attributes.major, attributes.minor) = member.device;
    if kind.is_symlink() {
        if !(1..=MAX_PATH).contains(&member.link.len()) || member.link.contains(&0) {
            fail!("the link's target is empty, too long or has a NUL in it");
        }
        attributes.mode = kind.as_raw_mode() | 0o777;
        node.target = member.link.clone();
    }
    Ok(node.into())
}

fn fill(file: &File, member: &Member, data: &mut impl BufRead) -> Result<()> {
    let mut end = 0;
    for extent in member.extents.iter().filter(|extent| !extent.is_empty()) {
        let mut data = data.take(extent.end - extent.start);
        while data.limit() > 0 {
            let offset = extent.end - data.limit();
            let bytes = data.fill_buf()?;
            let count = bytes.len();
            if count == 0 {
                fail!("the archive is cut short");
            }
            file.write_all_at(bytes, offset).cannot(WRITE)?;
            data.consume(count);
        }
        end = extent.end;
    }
    if end < member.len {
        file.set_len(member.len).cannot(WRITE)?;
    }
    Ok(())
}
