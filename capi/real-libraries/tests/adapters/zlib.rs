use std::ffi::c_int;
use std::ptr::null_mut;

use libz_sys::*;
use tenure::Heap;
use tenure::ffi::{self, zlib};

use crate::{assert_empty, limited, sample, sweep};

const STREAM_SIZE: c_int = size_of::<z_stream>() as c_int;

fn stream(heap: &Heap, input: &[u8]) -> z_stream {
    z_stream {
        next_in: input.as_ptr().cast_mut(),
        avail_in: input.len() as _,
        total_in: 0,
        next_out: null_mut(),
        avail_out: 0,
        total_out: 0,
        msg: null_mut(),
        state: null_mut(),
        zalloc: zlib::zalloc,
        zfree: zlib::zfree,
        opaque: ffi::context(heap),
        data_type: 0,
        adler: 0,
        reserved: 0,
    }
}

type Step = unsafe extern "C" fn(z_streamp, c_int) -> c_int;
type End = unsafe extern "C" fn(z_streamp) -> c_int;

/// Runs an initialized stream to its end. Small steps make `inflate` allocate its window.
unsafe fn pump(stream: z_streamp, step: Step, flush: c_int, end: End) -> Result<Vec<u8>, c_int> {
    let (mut output, mut status) = (Vec::new(), Z_OK);
    // SAFETY: the stream is initialized, and each step gets a buffer of the stated size.
    unsafe {
        while status == Z_OK {
            let mut buffer = [0; 4096];
            (*stream).next_out = buffer.as_mut_ptr();
            (*stream).avail_out = 4096;
            status = step(stream, flush);
            output.extend(&buffer[..4096 - (*stream).avail_out as usize]);
        }
        end(stream);
    }
    (status == Z_STREAM_END).then_some(output).ok_or(status)
}

fn round_trip(heap: &Heap, text: &[u8]) -> Result<Vec<u8>, c_int> {
    let started = |status| (status == Z_OK).then_some(()).ok_or(status);
    // SAFETY: each stream stays in place, and its input and heap outlive it.
    unsafe {
        let mut packer = stream(heap, text);
        let packer = &raw mut packer;
        started(deflateInit_(packer, 6, zlibVersion(), STREAM_SIZE))?;
        assert!(heap.stats().live_bytes > 256 << 10);
        let packed = pump(packer, deflate, Z_FINISH, deflateEnd)?;
        assert!(packed.len() < text.len() / 2);
        let mut unpacker = stream(heap, &packed);
        let unpacker = &raw mut unpacker;
        started(inflateInit_(unpacker, zlibVersion(), STREAM_SIZE))?;
        pump(unpacker, inflate, Z_NO_FLUSH, inflateEnd)
    }
}

#[test]
fn a_round_trip_runs_in_the_heap() {
    let heap = Heap::new().unwrap();
    assert_eq!(round_trip(&heap, &sample()), Ok(sample()));
    assert_empty(&heap);
}

#[test]
fn a_limit_becomes_z_mem_error() {
    let heap = limited(128 << 10);
    assert_eq!(round_trip(&heap, &sample()), Err(Z_MEM_ERROR));
    assert_empty(&heap);
}

#[test]
fn every_allocation_may_fail() {
    let (heap, text) = (Heap::new().unwrap(), sample());
    let job = || match round_trip(&heap, &text) {
        Err(Z_MEM_ERROR) => false,
        outcome => outcome.unwrap() == text,
    };
    // Five allocations to deflate, and two to inflate.
    assert_eq!(sweep(&heap, job), 7);
}
