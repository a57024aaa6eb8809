//! Works the parts of Rust's standard library that lean on the kernel: threads, locks, channels,
//! unwinding, files and child processes. Its output depends only on its argument, which is a
//! number of rounds.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command};
use std::sync::{Barrier, Condvar, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs, panic, thread};

const THREADS: u64 = 8;

/// Threads take turns, in order, to extend a hash.
fn turns() -> u64 {
    let (state, changed) = (Mutex::new((0, 0u64)), Condvar::new());
    let barrier = Barrier::new(THREADS as usize);
    thread::scope(|scope| {
        for me in 0..THREADS {
            let (state, changed, barrier) = (&state, &changed, &barrier);
            scope.spawn(move || {
                barrier.wait();
                for _ in 0..20 {
                    let others_turn = |(turn, _): &mut (u64, u64)| *turn % THREADS != me;
                    let guard = changed.wait_while(state.lock().unwrap(), others_turn);
                    let (turn, hash) = &mut *guard.unwrap();
                    (*turn, *hash) = (*turn + 1, hash.wrapping_mul(31).wrapping_add(me));
                    changed.notify_all();
                }
            });
        }
    });
    state.into_inner().unwrap().1
}

/// Threads fill buffers of many sizes, which another sums and frees.
fn buffers() -> u64 {
    let (sender, receiver) = mpsc::sync_channel(4);
    for me in 0..THREADS {
        let sender = sender.clone();
        thread::spawn(move || (4..18).try_for_each(|shift| sender.send(vec![me; 1 << shift])));
    }
    drop(sender);
    receiver.iter().flatten().sum()
}

/// Whether a timed wait lasts its time, and a panic ends only its own thread.
fn timeout_and_panic() -> bool {
    let (_sender, receiver) = mpsc::channel::<()>();
    let (start, wait) = (Instant::now(), Duration::from_millis(2));
    let timed_out = receiver.recv_timeout(wait).is_err() && start.elapsed() >= wait;
    let panicking = thread::spawn(|| panic::resume_unwind(Box::new(())));
    timed_out && panicking.join().is_err()
}

/// Threads write, rename and read files, and send them through one pipe.
fn files() -> io::Result<usize> {
    let folder = env::temp_dir().join(format!("busy-{}", process::id()));
    fs::create_dir(&folder)?;
    let (mut reader, writer) = io::pipe()?;
    let mut workers = Vec::new();
    for me in 0..THREADS {
        let (mut writer, draft) = (writer.try_clone()?, folder.join(me.to_string()));
        workers.push(thread::spawn(move || {
            (0..100).try_for_each(|number| {
                let path = draft.with_extension(number.to_string());
                fs::write(&draft, vec![me as u8; number * 10])?;
                fs::rename(&draft, &path)?;
                writer.write_all(&fs::read(path)?)
            })
        }));
    }
    drop(writer);
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    for worker in workers {
        worker.join().unwrap()?;
    }
    let count = fs::read_dir(&folder)?.count();
    fs::remove_dir_all(folder)?;
    Ok(count + bytes.into_iter().map(usize::from).sum::<usize>())
}

fn recurse(depth: u64) -> u64 {
    match black_box(depth) {
        u64::MAX => 0,
        _ => black_box(recurse(depth + 1)) + 1,
    }
}

/// A child overflows a thread's stack, which the runtime reports from its alternate stack.
fn overflow() -> io::Result<(Option<i32>, bool)> {
    let output = Command::new(env::current_exe()?).arg("overflow").output()?;
    let reported = String::from_utf8_lossy(&output.stderr).contains("overflowed its stack");
    Ok((output.status.signal(), reported))
}

fn main() -> io::Result<()> {
    let argument = env::args().nth(1).expect("a number of rounds");
    if argument == "overflow" {
        thread::spawn(|| recurse(0)).join().unwrap();
    }
    for _ in 0..argument.parse().expect("a number of rounds") {
        println!("turns: {}", turns());
        println!("buffers: {}", buffers());
        println!("timeout and panic: {}", timeout_and_panic());
        println!("files: {}", files()?);
    }
    println!("overflow: {:?}", overflow()?);
    Ok(())
}
