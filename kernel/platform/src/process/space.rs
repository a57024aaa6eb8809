//! Spaces as host address spaces. Whenever the host refuses a change for want of mappings, all of the
//! user range's are dropped.

use core::ops::Range;

use hypercall::layout::USER;
use hypercall::process::{HostCall, MEMORY_FD};
use linux_abi::general::{MAP_ANONYMOUS, MAP_FIXED, MAP_POPULATE, MAP_PRIVATE, MAP_SHARED};
use linux_abi::mm::Prot;
use linux_abi::{Errno, Result};

use super::call;
use super::carrier::UNMAP;
use crate::Extent;
use crate::backend::Mapping;
use crate::crew::Crew;

pub fn map_here(
    Mapping {
        range,
        prot,
        extent,
        populate,
        ..
    }: &Mapping,
) -> Result<()> {
    let (sharing, file, offset) = match *extent {
        Extent::Frames(physical) => (MAP_SHARED, MEMORY_FD, physical),
        Extent::Zeros => (MAP_PRIVATE | MAP_ANONYMOUS, 0, 0),
        Extent::File(file, offset) => (MAP_SHARED, file.handle(), offset as usize),
    };
    let flags = sharing | MAP_FIXED | if *populate { MAP_POPULATE } else { 0 };
    let args = [
        range.start,
        range.len(),
        prot.bits() as usize,
        flags as usize,
        file as usize,
        offset,
    ];
    // SAFETY: the range is the application's.
    let map = || unsafe { call::host(HostCall::Mmap, args) }.map(drop);
    map().or_else(|error| {
        (error == Errno::ENOMEM)
            .then(|| unmap_here(USER))
            .ok_or(error)?;
        map()
    })
}

pub fn restrict(crew: &Crew, range: Range<usize>, prot: Prot) {
    let args = [range.start, range.len(), prot.bits() as usize, usize::MAX];
    // SAFETY: the range is the application's.
    let protect = || unsafe { call::host(HostCall::PkeyMprotect, args) };
    // The host lets only `mmap` grant writing.
    if !crew.is_current() || prot.contains(Prot::WRITE) || protect().is_err() {
        unmap(crew, range);
    }
}

pub fn unmap(crew: &Crew, range: Range<usize>) {
    match crew.is_current() {
        true => unmap_here(range),
        false => ask(crew, UNMAP, [range.start, range.end]),
    }
}

/// Puts a request to one of another space's carriers, if it has any yet.
pub fn ask(crew: &Crew, request: u32, operands: [usize; 2]) {
    let roster = crew.lock();
    if let Some(carrier) = roster.idle.first().or(roster.all.first()) {
        carrier.process.ask(request, operands);
    }
}

/// Unmaps from the caller's space.
pub fn unmap_here(range: Range<usize>) {
    // SAFETY: the kernel keeps nothing below the direct map, and no window is in use.
    let unmap =
        |range: Range<usize>| unsafe { call::host(HostCall::Munmap, [range.start, range.len()]) };
    if !range.is_empty() && unmap(range).is_err() {
        unmap(0..USER.end).expect("the host refused to empty a space");
    }
}
