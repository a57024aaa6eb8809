//! The order in which locks are taken, as it is learnt from what the kernel does.
//!
//! Locks around the same type are one *class*. Waiting for one class while holding another is an edge,
//! and a cycle of edges is a deadlock that may happen, whether or not it does. Edges within a class
//! aren't judged.

use core::fmt;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU64, AtomicUsize};

use super::{Trace, cite};
use crate::lock::Lock;

const CLASSES: usize = 256;
const USES: usize = 2 * CLASSES;
const EDGES: usize = 4096;

/// A class, and whether it is taken for reading.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Use(u16);

#[derive(Clone, Copy)]
struct Edge {
    held: Use,
    wanted: Use,
    site: Trace,
}

static NAMES: Lock<[&str; CLASSES]> = Lock::new([""; CLASSES]);
/// The class for each address of a name, hashed. Each crate may have its own copy of a name.
static BY_ADDRESS: [(AtomicUsize, AtomicU16); 2039] =
    [const { (AtomicUsize::new(0), AtomicU16::new(0)) }; 2039];
static GRAPH: Lock<[Option<Edge>; EDGES]> = Lock::new([None; EDGES]);
/// A bit for each edge in that.
static KNOWN: [AtomicU64; USES * USES / 64] = [const { AtomicU64::new(0) }; USES * USES / 64];

impl Use {
    pub fn new(name: &'static str, is_shared: bool) -> Self {
        Self(2 * class_of(name) + u16::from(is_shared))
    }

    fn class(self) -> usize {
        usize::from(self.0 / 2)
    }

    pub fn name(self) -> &'static str {
        NAMES.lock()[self.class()]
    }

    /// Whether a holder of this can keep the other waiting. Readers never wait for readers.
    pub fn excludes(self, other: Self) -> bool {
        self.class() == other.class() && self.0 & other.0 & 1 == 0
    }
}

fn class_of(name: &'static str) -> u16 {
    let key = name.as_ptr().addr() ^ name.len() << 48;
    let slots = (key % BY_ADDRESS.len()..).map(|index| &BY_ADDRESS[index % BY_ADDRESS.len()]);
    let find = || (slots.clone()).find(|it| [0, key].contains(&it.0.load(Acquire)));
    if let Some((_, class)) = find().filter(|it| it.0.load(Acquire) == key) {
        return class.load(Relaxed);
    }
    assert!(
        name != "()",
        "a lock needs a type of its own to name its class"
    );
    let mut names = NAMES.lock();
    let class = names.iter().position(|it| it.is_empty() || *it == name);
    let (class, slot) = class.zip(find()).expect("there is room for every class");
    names[class] = name;
    slot.1.store(class as u16, Relaxed);
    slot.0.store(key, Release);
    class as u16
}

/// Notes that a carrier that has `held` may wait for `wanted`, and panics if that closes a cycle.
pub fn note(held: Use, wanted: Use, site: Trace) {
    let bit = usize::from(held.0) * USES + usize::from(wanted.0);
    if held.class() == wanted.class() || KNOWN[bit / 64].load(Relaxed) >> (bit % 64) & 1 != 0 {
        return;
    }
    let mut graph = GRAPH.lock();
    let len = graph.iter().flatten().count();
    let mut path = Path([None; 16]);
    if find_path(&graph[..len], wanted, held, &mut [false; USES], &mut path.0) {
        cite(path.0.iter().flatten().map(|edge| edge.site));
        let (held, wanted) = (held.name(), wanted.name());
        panic!("lock order: {held} before {wanted}, but that{path}");
    }
    graph[len] = Some(Edge { held, wanted, site });
    KNOWN[bit / 64].fetch_or(1 << (bit % 64), Relaxed);
}

/// Whether whoever waits for `from` may have to wait for a holder of `to`.
fn find_path(
    graph: &[Option<Edge>],
    from: Use,
    to: Use,
    seen: &mut [bool; USES],
    path: &mut [Option<Edge>],
) -> bool {
    if from.excludes(to) {
        return true;
    }
    let Some((step, rest)) = path.split_first_mut() else {
        return false;
    };
    let is_new = !core::mem::replace(&mut seen[usize::from(from.0)], true);
    let mut edges = graph
        .iter()
        .flatten()
        .filter(|it| is_new && it.held.excludes(from));
    *step = edges
        .find(|edge| find_path(graph, edge.wanted, to, seen, rest))
        .copied();
    step.is_some()
}

struct Path([Option<Edge>; 16]);

impl fmt::Display for Path {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut edges = self.0.iter().map_while(Option::as_ref);
        edges.try_for_each(|edge| write!(out, " before {}", edge.wanted.name()))
    }
}
