//! The guest kernel's image. The first carrier boots the cell, starts the first process, and then
//! stays on as the service task.

#![no_std]
#![no_main]
#![deny(unsafe_code)]

extern crate alloc;

mod boot;
mod errand;
mod launch;
mod service;
mod snapshot;
#[expect(unsafe_code, reason = "it is written in assembly")]
mod vdso;

use platform::Parker;

#[cfg(not(feature = "fuzz"))]
#[global_allocator]
static HEAP: pager::Heap = pager::Heap;
#[cfg(feature = "fuzz")]
#[global_allocator]
static HEAP: pager::fuzz::CheckedHeap = pager::fuzz::CheckedHeap;

platform::entry!(main);

fn main() -> ! {
    #[cfg(feature = "fuzz")]
    pager::fuzz::start();
    pager::publish_counters();
    Parker::install(&Parker::new());
    drivers::init();
    match boot::start_first_process() {
        Ok(()) => service::serve(),
        Err(report) => service::finish(report),
    }
}
