//! Errands: the processes that are started from outside, and the files that are read or written from there.
//!
//! The service task only sorts the orders. Each errand has a carrier of its own, which may therefore
//! wait for files, and which [moves its bytes](pump).

mod pump;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::{Arc, Weak};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use drivers::control::Report;
use drivers::errands::{receive, send};
use fs::{Caller, File, Path, Privileged};
use hypercall::boot::Console;
use hypercall::errand::{News, Order};
use hypercall::launch::Launch;
use linux_abi::Errno;
use linux_abi::fs::{FileType, OpenFlags};
use platform::{Lock, Parker, Space};
use tty::Pair;

use self::pump::Pump;
use crate::launch::{self, failed};
use crate::{boot, service};

/// The orders that an errand hasn't looked at yet.
struct Inbox {
    orders: Lock<VecDeque<Order>>,
    parker: Arc<Parker>,
    /// Its client stayed with the cell that this is a copy of.
    is_disowned: AtomicBool,
}

static INBOXES: Lock<BTreeMap<u32, Arc<Inbox>>> = Lock::new(BTreeMap::new());

/// For the service task: passes on the orders that have come.
pub fn serve() {
    while let Some((number, order)) = receive() {
        match order {
            Order::Release(network) => {
                if let Err(errno) = boot::release(network.map(|it| *it)) {
                    service::finish(failed(errno));
                }
            }
            Order::Run { .. } | Order::Fetch(_) | Order::Store { .. } => begin(number, order),
            order => {
                let inbox = INBOXES.lock().get(&number).cloned();
                if let Some(inbox) = inbox {
                    inbox.orders.lock().push_back(order);
                    inbox.parker.unpark();
                }
            }
        }
    }
}

/// In a new copy: the processes live on, with no more input and nobody to read their output.
pub fn disown_all() {
    let inboxes = core::mem::take(&mut *INBOXES.lock());
    for inbox in inboxes.values() {
        inbox.is_disowned.store(true, SeqCst);
        inbox.parker.unpark();
    }
}

fn begin(number: u32, order: Order) {
    let inbox = Arc::new(Inbox {
        orders: Lock::default(),
        parker: Parker::new(),
        is_disowned: AtomicBool::new(false),
    });
    INBOXES.lock().insert(number, inbox.clone());
    let era = platform::snapshot::era();
    let end = move |report| {
        if era == platform::snapshot::era() {
            INBOXES.lock().remove(&number);
            send(number, &News::Ended(report));
        }
    };
    let job = Box::new(move || {
        Parker::install(&inbox.parker);
        let kernel = Privileged::new(task::cell_root());
        let pump = match order {
            Order::Run {
                launch,
                console,
                merge_output,
            } => start(&kernel, &launch, console, merge_output),
            Order::Fetch(path) => open(&kernel, &path).map_err(failed),
            Order::Store { path, owner } => create(&kernel, &path, owner).map_err(failed),
            _ => Err(failed(Errno::EINVAL)),
        };
        match pump {
            Ok(mut pump) => {
                end(pump.run(number, &inbox, &kernel));
                pump.linger(&kernel);
            }
            Err(report) => end(report),
        }
    });
    if Space::start(Weak::<()>::new(), job).is_err() {
        end(failed(Errno::EAGAIN));
    }
}

fn open(kernel: &Privileged, path: &[u8]) -> linux_abi::Result<Pump> {
    let file = fs::open(kernel, Path::new(path), OpenFlags::NONBLOCK, 0)?;
    Ok(Pump {
        outputs: [Some(regular(file)?), None],
        ..Pump::default()
    })
}

fn create(kernel: &Privileged, path: &[u8], (uid, gid): (u32, u32)) -> linux_abi::Result<Pump> {
    let flags = OpenFlags::WRONLY | OpenFlags::CREAT | OpenFlags::NONBLOCK;
    let open = |more| fs::open(kernel, Path::new(path), flags | more, 0o644);
    let file = match open(OpenFlags::EXCL) {
        Err(Errno::EEXIST) => open(OpenFlags::TRUNC),
        // A volume may not let it be given away.
        new => new.inspect(|it| {
            _ = it
                .location()
                .set_owner(kernel.credentials(), Some(uid), Some(gid))
        }),
    };
    Ok(Pump {
        input: Some(regular(file?)?),
        ..Pump::default()
    })
}

fn regular(file: Arc<File>) -> linux_abi::Result<Arc<File>> {
    match file.inode().kind() {
        FileType::Regular => Ok(file),
        FileType::Directory => Err(Errno::EISDIR),
        _ => Err(Errno::EINVAL),
    }
}

fn start(
    kernel: &Privileged,
    launch: &Launch,
    console: Option<Console>,
    merge_output: bool,
) -> Result<Pump, Report> {
    let (owner, mut pump) = (launch::credentials(launch), Pump::default());
    let streams = if let Some(console) = console {
        let (terminal, [master, slave]) = Pair::open(kernel, &owner).map_err(failed)?;
        terminal.resize(console.size);
        (pump.terminal, pump.input) = (Some(terminal), Some(master.clone()));
        pump.outputs[0] = Some(master);
        [slave.clone(), slave.clone(), slave]
    } else {
        let [input, output, errors] = [(); 3].map(|()| fs::pipe(&owner, OpenFlags::empty()));
        let errors = (!merge_output).then_some(errors);
        pump.input = Some(input[1].clone());
        pump.outputs = [Some(&output), errors.as_ref()].map(|pipe| Some(pipe?[0].clone()));
        let errors = errors.as_ref().unwrap_or(&output);
        [&input[0], &output[1], &errors[1]].map(Arc::clone)
    };
    let attach = |process: &_| pump.terminal.iter().try_for_each(|it| it.attach(process));
    let task = launch::prepare(launch, streams, attach)?;
    pump.process = Some(task.process().clone());
    task.spawn(syscall::run).map_err(failed)?;
    Ok(pump)
}
