//! The nucleus: all the code that runs in ring 0, and the tables that lead there.
//!
//! It does four things, each in about a dozen instructions: it passes an event to the
//! [upcall](super::upcall), it loads page tables, it enters an application, and it calls the host's
//! [Pager](super::pager). Some hosts emulate ring 0.
//!
//! It has two *views*, which differ in their table of interrupts. The application's is for a space in
//! which the kernel isn't mapped. Its handlers load the kernel's tables first, and it doesn't lead to the
//! other three services.

use core::arch::{asm, global_asm, naked_asm};
use core::mem::offset_of;

use gate::Door;
use hypercall::kvm::{
    BUS_VECTOR, DOORBELL, GDT, IDT, Mailbox, NUCLEUS, NUCLEUS_CODE, TSS_OFFSET, USER_CODE,
    USER_DATA, cpu_area, cpu_page,
};
use hypercall::layout::FRAME_SIZE;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable, SegmentSelector};
use x86_64::structures::idt::{Entry, HandlerFunc};
use x86_64::structures::paging::{PageTableFlags as Flags, page_table::PageTableEntry};
use x86_64::structures::tss::TaskStateSegment;
use x86_64::{PrivilegeLevel, VirtAddr};

use super::boot::Scratch;
use super::tables::{LINK, READY, index, set, table_at};
use crate::{cpus, direct, physical};

const VECTORS: usize = BUS_VECTOR as usize + 1;
const GENERAL_PROTECTION: usize = 13;
/// The room for each handler.
const STUB: usize = 16;
/// What the application's view adds to a vector.
pub const FROM_APPLICATION: u64 = 0x100;

const CODE: usize = NUCLEUS + 3 * FRAME_SIZE;
/// Where the kernel's view has the doorbell.
pub const DOORBELL_PAGE: usize = NUCLEUS + 4 * FRAME_SIZE;

/// An event, as the CPU and the nucleus have pushed it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Event {
    pub cr2: u64,
    pub rbx: u64,
    pub rdx: u64,
    pub rcx: u64,
    pub rax: u64,
    pub vector: u64,
    pub error: u64,
    pub rip: u64,
    pub cs: u64,
    pub rflags: u64,
    pub rsp: u64,
    pub ss: u64,
}

/// What a vCPU's nucleus shares with ring 3. Its stack is `event`, and ends where `door` starts.
#[repr(C, align(16))]
pub struct Desk {
    _padding: u64,
    /// The frame by which it returns to the upcall.
    pub upcall: [u64; 5],
    pub event: Event,
    pub door: Door,
    /// The two tops of the space that is loaded.
    pub kernel_root: u64,
    pub application_root: u64,
    /// The gate area of the carrier that is running.
    pub area: usize,
    /// The instructions whose faults call for the services. Each vendor has its own hypercall.
    door_site: usize,
    load_site: usize,
    amd_site: usize,
    intel_site: usize,
}

/// Its offset in a vCPU's page.
const DESK: usize = TSS_OFFSET + 256;
const _: () = assert!(offset_of!(Desk, door).is_multiple_of(16));

global_asm!(
    ".macro nucleus_stubs view, mark",
    ".set .Lvector, 0",
    ".rept {events}",
    ".balign {stub}",
    // These have an error code already.
    ".if (0x227d00 >> .Lvector) & 1 == 0",
    "push 0",
    ".endif",
    ".byte 0x68",
    r".long .Lvector + \mark",
    r"jmp .Lnucleus_\view",
    ".set .Lvector, .Lvector + 1",
    ".endr",
    ".endm",

    ".pushsection .text.nucleus, \"ax\"",
    ".balign 4096",
    ".globl paracell_nucleus",
    ".hidden paracell_nucleus",
    "paracell_nucleus:",
    "nucleus_stubs kernel, 0",
    "nucleus_stubs application, {from_application}",

    // A fault at one of a few places is a call for a service. Not every host delivers `int`.
    ".balign {stub}",
    "push rax",
    "mov rax, [rsp + {rip} - {vector}]",
    "cmp rax, [rsp + {door_site} - {vector}]",
    "je 3f",
    "cmp rax, [rsp + {load_site} - {vector}]",
    "je 4f",
    "cmp rax, [rsp + {amd_site} - {vector}]",
    "je 5f",
    "cmp rax, [rsp + {intel_site} - {vector}]",
    "je 6f",
    "pop rax",
    "push {general_protection}",
    "jmp .Lnucleus_kernel",
    "3:",
    "mov rax, [rsp + {application_root} - {vector}]",
    "mov cr3, rax",
    "add rsp, {door} - {vector}",
    "pop rax",
    "pop rcx",
    "pop rdx",
    "iretq",
    "4:",
    "mov rax, [rsp + {kernel_root} - {vector}]",
    "mov cr3, rax",
    "add rsp, {rip} - {vector}",
    "inc qword ptr [rsp]",
    "iretq",
    "5:",
    "pop rax",
    "vmmcall",
    "jmp 7f",
    "6:",
    "pop rax",
    "vmcall",
    "7:",
    "add rsp, {rip} - {error}",
    "inc qword ptr [rsp]",
    "iretq",

    ".Lnucleus_application:",
    "push rax",
    "mov rax, [rsp + {kernel_root} - {rax}]",
    "mov cr3, rax",
    "jmp 2f",
    ".Lnucleus_kernel:",
    "push rax",
    "2:",
    "push rcx",
    "push rdx",
    "push rbx",
    "mov rax, cr2",
    "push rax",
    "mov dword ptr [rsp + {blocked} - {desk} - {event}], 1",
    "sub rsp, {event} - {upcall}",
    "iretq",
    ".balign 4096",
    ".popsection",
    ".purgem nucleus_stubs",
    events = const VECTORS,
    general_protection = const GENERAL_PROTECTION,
    vector = const offset_of!(Desk, event.vector),
    door_site = const offset_of!(Desk, door_site),
    load_site = const offset_of!(Desk, load_site),
    amd_site = const offset_of!(Desk, amd_site),
    intel_site = const offset_of!(Desk, intel_site),
    error = const offset_of!(Desk, event.error),
    stub = const STUB,
    from_application = const FROM_APPLICATION,
    desk = const DESK,
    blocked = const offset_of!(Mailbox, blocked),
    upcall = const offset_of!(Desk, upcall),
    event = const offset_of!(Desk, event),
    rax = const offset_of!(Desk, event.rax),
    rip = const offset_of!(Desk, event.rip),
    door = const offset_of!(Desk, door),
    kernel_root = const offset_of!(Desk, kernel_root),
    application_root = const offset_of!(Desk, application_root),
);

/// Ring 3's pointer to a vCPU's desk.
pub fn desk(cpu: usize) -> *mut Desk {
    direct(cpu_area(cpu).start + DESK).cast()
}

/// Loads the tables that the caller's desk names, and so empties the TLB.
///
/// # Safety
/// They map the kernel, and last for as long as they are loaded.
#[unsafe(naked)]
pub unsafe extern "C" fn load() {
    naked_asm!("hlt", "ret")
}

/// The sites of AMD's hypercall and of Intel's, which are [`SITE`] bytes apart.
#[unsafe(naked)]
unsafe extern "C" fn hypercall_sites() {
    naked_asm!("hlt", "ret", "hlt", "ret")
}

const SITE: usize = 2;

/// Makes a hypercall to the host's kernel.
///
/// # Safety
/// The caller is masked, and can do without whatever the call changes.
pub unsafe fn hypercall(is_intel: bool, number: usize, args: [usize; 4]) -> usize {
    let site = hypercall_sites as *const () as usize + usize::from(is_intel) * SITE;
    let result;
    // SAFETY: the caller's promise. The host keeps every register but rax.
    unsafe {
        asm!(
            "xchg rbx, r8",
            "call r9",
            "mov rbx, r8",
            inout("rax") number => result,
            inout("r8") args[0] => _,
            in("rcx") args[1],
            in("rdx") args[2],
            in("rsi") args[3],
            in("r9") site,
        )
    };
    result
}

/// Has every vCPU's events go to `entry`.
pub fn direct_events_to(entry: usize) {
    const FLAGS: u64 = 0x202;
    for cpu in 0..cpus() {
        // SAFETY: only the first vCPU is running, and takes no event meanwhile.
        unsafe {
            let event = &raw const (*desk(cpu)).event;
            (*desk(cpu)).upcall = [
                entry as u64,
                USER_CODE.into(),
                FLAGS,
                event as u64,
                USER_DATA.into(),
            ];
        }
    }
}

/// Fills in the segments, and returns the entries that a top table needs for the kernel's view and for
/// the application's.
pub fn build(scratch: &mut Scratch) -> [PageTableEntry; 2] {
    let mut gdt = GlobalDescriptorTable::<8>::empty();
    let unused = Descriptor::UserSegment(0);
    let [code, data] = [
        Descriptor::kernel_code_segment(),
        Descriptor::kernel_data_segment(),
    ];
    for descriptor in [
        unused,
        code,
        data,
        unused,
        Descriptor::user_data_segment(),
        Descriptor::user_code_segment(),
    ] {
        gdt.append(descriptor);
    }
    let segments = scratch.take();
    // SAFETY: the frames are new, and nothing else has them yet.
    unsafe {
        direct(segments)
            .cast::<u64>()
            .copy_from(gdt.entries().as_ptr().cast(), gdt.entries().len());
        for cpu in 0..cpus() {
            let desk = &mut *desk(cpu);
            (desk.door_site, desk.load_site) = (gate::door_site(), load as *const () as usize);
            desk.amd_site = hypercall_sites as *const () as usize;
            desk.intel_site = desk.amd_site + SITE;
            desk.kernel_root = hypercall::kvm::ROOT as u64;
            let mut tss = TaskStateSegment::new();
            let top = VirtAddr::new((cpu_page(cpu) + DESK + offset_of!(Desk, door)) as u64);
            (tss.interrupt_stack_table[0], tss.privilege_stack_table[0]) = (top, top);
            direct(cpu_area(cpu).start + TSS_OFFSET)
                .cast::<TaskStateSegment>()
                .write(tss);
        }
    }
    [false, true].map(|is_applications| view(scratch, segments, is_applications))
}

fn view(scratch: &mut Scratch, segments: usize, is_applications: bool) -> PageTableEntry {
    unsafe extern "C" {
        static paracell_nucleus: u8;
    }
    let gates = scratch.take();
    for vector in 0..VECTORS {
        let stub = match (is_applications, vector) {
            (true, _) => VECTORS + vector,
            (false, GENERAL_PROTECTION) => 2 * VECTORS,
            (false, _) => vector,
        };
        let mut gate = Entry::<HandlerFunc>::missing();
        // An application may use `int3` and `into`.
        let is_open = matches!(vector, 3 | 4);
        // SAFETY: the handler is there, and the stack and the segment have been set up. The frame is new.
        unsafe {
            gate.set_handler_addr(VirtAddr::new((CODE + stub * STUB) as u64))
                .set_code_selector(SegmentSelector(NUCLEUS_CODE))
                .set_stack_index(0)
                .set_privilege_level(if is_open {
                    PrivilegeLevel::Ring3
                } else {
                    PrivilegeLevel::Ring0
                });
            direct(gates)
                .cast::<Entry<HandlerFunc>>()
                .add(vector)
                .write(gate);
        }
    }

    let mut table = scratch.take();
    let data = READY | Flags::WRITABLE | Flags::NO_EXECUTE;
    let fixed = [
        (IDT, gates, data),
        (GDT, segments, data),
        (CODE, physical(&raw const paracell_nucleus), READY),
    ];
    let doorbell =
        (!is_applications).then_some((DOORBELL_PAGE, DOORBELL, data | Flags::USER_ACCESSIBLE));
    let pages = (0..cpus()).map(|cpu| (cpu_page(cpu), cpu_area(cpu).start, data));
    for (address, frame, flags) in pages.chain(fixed).chain(doorbell) {
        // SAFETY: the table is new.
        set(
            unsafe { &mut table_at(table)[index(address, 1)] },
            frame,
            flags,
        );
    }
    for level in 2..4 {
        let above = scratch.take();
        // SAFETY: likewise.
        set(
            unsafe { &mut table_at(above)[index(NUCLEUS, level)] },
            table,
            LINK,
        );
        table = above;
    }
    let mut entry = PageTableEntry::new();
    set(&mut entry, table, LINK);
    entry
}
