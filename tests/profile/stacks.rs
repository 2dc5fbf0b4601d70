//! The stacks that a walk finds, and those that it cannot.

use std::ffi::c_int;
use std::sync::LazyLock;

use corosensei::Coroutine;
use tenure::{Growth, Queue, realtime, signal};

use crate::alternate_stack::assert_fits;
use crate::handlers::run_as_handler;
use crate::process::{forbid_system_calls, in_fork};
use crate::support::in_child;
use crate::*;

static HEAP: LazyLock<Heap> = LazyLock::new(|| exact().build().unwrap());

#[inline(never)]
fn outer_caller(body: impl FnOnce()) {
    body();
    black_box(());
}

#[inline(never)]
fn descend(heap: &Heap, levels: usize) {
    match levels {
        0 => _ = first_site(heap, 64),
        _ => descend(heap, black_box(levels - 1)),
    }
    black_box(levels);
}

#[test]
fn a_stack_starts_at_the_caller_and_reaches_the_threads_start() {
    let heap = exact().build().unwrap();
    outer_caller(|| descend(&heap, 5));
    let [stack] = &read(&heap).stacks[..] else {
        panic!("one block has one stack");
    };
    assert_eq!(stack.functions[0], "profile::first_site", "{stack:#?}");
    assert_eq!(stack.functions[1..7], ["profile::stacks::descend"; 6]);
    assert!(
        stack.has("outer_caller") && stack.has("thread_start"),
        "{stack:#?}"
    );
}

#[test]
fn a_deep_stack_keeps_its_inner_frames() {
    let heap = exact().build().unwrap();
    outer_caller(|| descend(&heap, 1000));
    let profile = read(&heap);
    assert_eq!(profile.bytes_under("first_site"), 64);
    assert_eq!(profile.bytes_under("outer_caller"), 0);
}

#[test]
fn a_coroutines_stack_is_walked() {
    let heap = exact().build().unwrap();
    let inside = heap.clone();
    let mut coroutine = Coroutine::<(), (), ()>::new(move |_, ()| descend(&inside, 3));
    outer_caller(|| _ = coroutine.resume(()));
    let profile = read(&heap);
    assert_eq!(profile.bytes_under("descend"), 64);
    // These coroutines' tables lead on to whoever resumed them.
    assert_eq!(profile.bytes_under("outer_caller"), 64);
}

#[test]
fn a_handlers_stack_leads_into_the_code_that_it_interrupted() {
    extern "C" fn handler(_: c_int) {
        // SAFETY: the thread's `errno` is its own.
        unsafe {
            libc::__errno_location().write(libc::EDOM);
            first_site(&HEAP, 64);
            assert_eq!(libc::__errno_location().read(), libc::EDOM);
        }
    }

    in_child(|| {
        LazyLock::force(&HEAP);
        outer_caller(|| run_as_handler(handler));
        let profile = read(&HEAP);
        assert_eq!(profile.bytes_under("handler"), 64);
        // The kernel's trampoline for AArch64 has no table.
        if cfg!(target_arch = "x86_64") {
            assert_eq!(profile.bytes_under("outer_caller"), 64, "{profile:#?}");
        }
    });
}

#[test]
fn the_first_sample_of_the_process_fits_a_small_signal_stack() {
    in_child(|| {
        LazyLock::force(&HEAP);
        assert_fits(|| {
            let mut block = first_site(&HEAP, 64);
            for size in [5000, 200 * KIB, 2 * MIB, 100 * KIB, 900] {
                block = resizing_site(block, size);
            }
            free(first_site(&HEAP, 64));
        });
        assert_eq!(
            read(&HEAP).bytes_under("resizing_site"),
            HEAP.stats().live_bytes
        );
    });
}

#[test]
fn where_no_system_call_is_allowed_a_sample_has_no_stack() {
    in_child(|| {
        let sealed = exact()
            .for_signals(true)
            .growth(Growth::Fixed)
            .build()
            .unwrap();
        let (plain, queue) = (exact().build().unwrap(), Queue::new());
        tenure::prepare_thread();
        free(first_site(&plain, 64));
        let allocate = || {
            signal::scope(|| first_site(&sealed, 64));
            realtime::scope(&queue, || first_site(&plain, 64));
        };
        in_fork(|| {
            forbid_system_calls();
            allocate();
        });
        allocate();
        for heap in [sealed, plain] {
            assert_eq!(read(&heap).bytes_under("[no stack]"), 64);
        }
    });
}

#[cfg(target_arch = "x86_64")]
mod assembly {
    use super::*;

    std::arch::global_asm!(
        // Its table says that its frame is wherever the second argument points.
        ".globl call_with_wrong_table",
        "call_with_wrong_table:",
        ".cfi_startproc",
        "push rbp",
        "mov rbp, rsi",
        ".cfi_def_cfa rbp, 16",
        "call rdi",
        "pop rbp",
        "ret",
        ".cfi_endproc",
        ".globl call_without_table",
        "call_without_table:",
        "push rbp",
        "mov rbp, rsi",
        "call rdi",
        "pop rbp",
        "ret",
    );

    unsafe extern "C" {
        safe fn call_with_wrong_table(function: extern "C" fn(), frame: usize);
        safe fn call_without_table(function: extern "C" fn(), frame: usize);
    }

    extern "C" fn allocate() {
        black_box(first_site(&HEAP, 64));
    }

    #[test]
    fn a_wrong_or_missing_table_only_ends_the_walk() {
        in_child(|| {
            let junk = [allocate as *const () as usize + 1, usize::MAX, 1, 0];
            let frames = [
                0,
                4096,
                4099,
                1 << 46,
                1 << 63,
                usize::MAX - 7,
                junk.as_ptr().addr(),
            ];
            for frame in frames {
                call_with_wrong_table(allocate, frame);
                call_without_table(allocate, frame);
            }
            assert_eq!(read(&HEAP).bytes_under("allocate"), 2 * frames.len() * 64);
        });
    }
}

/// The two libraries differ only in the size of one frame, so one gets the other's addresses.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_library_is_not_walked_by_the_rules_of_one_that_was_unloaded() {
    use std::ffi::{CString, c_void};
    use std::{fs, mem, process::Command};

    const SOURCE: &str = "void call(void (*body)(const void *), const void *heap) {
        volatile char frame[SIZE];
        for (int i = 0; i < SIZE; i++) frame[i] = 0;
        body(heap);
        frame[0] = 1;
    }";
    type Call = extern "C" fn(extern "C" fn(&Heap), &Heap);
    extern "C" fn allocate(heap: &Heap) {
        first_site(heap, 64);
    }

    in_child(|| {
        let stem = format!("{}/{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
        let source = format!("{stem}.c");
        fs::write(&source, SOURCE).unwrap();
        let libraries = [200, 1000].map(|size| {
            let (path, size) = (format!("{stem}-{size}.so"), format!("-DSIZE={size}"));
            let arguments = ["-O1", "-shared", "-fPIC", &size, &source, "-o", &path];
            assert!(
                Command::new("cc")
                    .args(arguments)
                    .status()
                    .unwrap()
                    .success()
            );
            (CString::new(path).unwrap(), exact().build().unwrap())
        });
        for (path, heap) in libraries.iter().cycle().take(4) {
            // SAFETY: the library has this function, and is loaded while it runs.
            unsafe {
                let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
                assert!(!library.is_null());
                let call = libc::dlsym(library, c"call".as_ptr());
                outer_caller(|| mem::transmute::<*mut c_void, Call>(call)(allocate, heap));
                libc::dlclose(library);
            }
        }
        fs::remove_file(source).unwrap();
        for (path, heap) in libraries {
            fs::remove_file(path.to_str().unwrap()).unwrap();
            assert_eq!(read(&heap).bytes_under("outer_caller"), 128);
        }
    });
}

#[test]
fn a_buffer_that_had_to_wait_has_its_requesters_stack() {
    crate::support::within(|| {
        let heap = exact().limit(MIB).build().unwrap();
        let all = first_site(&heap, MIB);
        let mut request = heap.room(KIB);
        let context = &mut std::task::Context::from_waker(std::task::Waker::noop());
        assert!(std::pin::Pin::new(&mut request).poll(context).is_pending());
        free(all);
        let mut buffer = None;
        outer_caller(|| buffer = pollster::block_on(request).ok());
        let profile = read(&heap);
        assert_eq!(
            (profile.bytes(), profile.bytes_under("outer_caller")),
            (KIB, KIB)
        );
    });
}
