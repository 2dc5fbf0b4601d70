//! The usage report, on request and at exit.

use core::ffi::c_int;
use core::mem::{ManuallyDrop, MaybeUninit};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::FromRawFd;
use std::process;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::failure::{self, Failure, status};
use crate::startup;

/// Where our copy of standard error goes, if the limit on descriptors allows. The numbers are
/// high, and not round: bash ignores a script's `exec 200>lock` if the copy is there.
const COPY_AT: [c_int; 3] = [1013, 247, 57];

/// Where the report at exit goes. Only the one caller that finishes the set-up sets it.
static DESTINATION: OnceLock<Destination> = OnceLock::new();

static IS_REQUESTED: AtomicBool = AtomicBool::new(false);

/// Standard error as it was at the start. Many programs close it before they exit.
struct Destination {
    copy: Option<c_int>,
    file: FileId,
}

#[derive(PartialEq)]
struct FileId(libc::dev_t, libc::ino_t);

fn file_at(descriptor: c_int) -> Option<FileId> {
    let mut facts = MaybeUninit::uninit();
    // SAFETY: `fstat` takes any number, and fills `facts` when it succeeds.
    let facts =
        unsafe { (libc::fstat(descriptor, facts.as_mut_ptr()) == 0).then(|| facts.assume_init()) }?;
    Some(FileId(facts.st_dev, facts.st_ino))
}

pub(crate) fn request_at_exit() {
    IS_REQUESTED.store(true, Relaxed);
    keep_standard_error();
}

/// Prepares for [`say`].
pub(crate) fn keep_standard_error() {
    if let Some(file) = file_at(libc::STDERR_FILENO).filter(|_| DESTINATION.get().is_none()) {
        // SAFETY: the call only adds a descriptor.
        let copy_to =
            |at: c_int| unsafe { libc::fcntl(libc::STDERR_FILENO, libc::F_DUPFD_CLOEXEC, at) };
        let copy = COPY_AT.into_iter().map(copy_to).find(|&copy| copy >= 0);
        DESTINATION.get_or_init(|| Destination { copy, file });
    }
}

pub(crate) fn at_exit() {
    if IS_REQUESTED.load(Relaxed) {
        let id = process::id();
        say(&format!(
            "tenure: heaps of process {id} at exit\n{}",
            table()
        ));
    }
}

/// Writes to the standard error that the process started with.
pub(crate) fn say(text: &str) {
    let Some(Destination { copy, file }) = DESTINATION.get() else {
        return;
    };
    // The program may have closed either descriptor, and opened a file of its own there.
    let is_unchanged = |&descriptor: &c_int| file_at(descriptor).as_ref() == Some(file);
    if let Some(descriptor) = [libc::STDERR_FILENO]
        .into_iter()
        .chain(*copy)
        .find(is_unchanged)
    {
        // SAFETY: the descriptor is open, and we do not close it.
        let mut stream = ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) });
        let _nobody_to_tell = stream.write_all(text.as_bytes());
    }
}

fn table() -> String {
    format!("{}\n", tenure::usage().to_string().trim_end())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn hpusage(stream: *mut libc::FILE) -> c_int {
    startup::ensure();
    status(|| {
        if stream.is_null() {
            return Err(failure::NULL_ARGUMENT);
        }
        let text = table();
        // SAFETY: the caller passes an open stream.
        let is_written = unsafe {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), stream) == text.len()
                && libc::fflush(stream) == 0
        };
        is_written.then_some(()).ok_or_else(|| {
            let errno = io::Error::last_os_error().raw_os_error();
            Failure::new(
                errno.unwrap_or(libc::EIO),
                c"the report could not be written",
            )
        })
    })
}
