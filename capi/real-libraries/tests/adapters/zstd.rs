use tenure::Heap;
use tenure::ffi::{self, zstd};
use zstd_sys::ZSTD_ErrorCode::ZSTD_error_memory_allocation;
use zstd_sys::*;

use crate::{assert_empty, limited, sample, sweep};

fn round_trip(heap: &Heap, text: &[u8]) -> Result<Vec<u8>, ZSTD_ErrorCode> {
    let memory = ZSTD_customMem {
        customAlloc: Some(zstd::alloc),
        customFree: Some(zstd::free),
        opaque: ffi::context(heap),
    };
    let (mut packed, mut unpacked) = (vec![0_u8; text.len() / 2], vec![0_u8; text.len()]);
    // SAFETY: the contexts are checked for null, and each buffer has the stated size.
    unsafe {
        let size_or_error = |code| match ZSTD_isError(code) {
            0 => Ok(code),
            _ => Err(ZSTD_getErrorCode(code)),
        };
        let created = |is_null: bool| (!is_null).then_some(()).ok_or(ZSTD_error_memory_allocation);

        let packer = ZSTD_createCCtx_advanced(memory);
        created(packer.is_null())?;
        let (to, from) = (packed.as_mut_ptr().cast(), text.as_ptr().cast());
        let code = ZSTD_compressCCtx(packer, to, packed.len(), from, text.len(), 3);
        assert!(heap.stats().live_bytes >= ZSTD_sizeof_CCtx(packer));
        ZSTD_freeCCtx(packer);
        packed.truncate(size_or_error(code)?);

        let unpacker = ZSTD_createDCtx_advanced(memory);
        created(unpacker.is_null())?;
        let (to, from) = (unpacked.as_mut_ptr().cast(), packed.as_ptr().cast());
        let code = ZSTD_decompressDCtx(unpacker, to, unpacked.len(), from, packed.len());
        ZSTD_freeDCtx(unpacker);
        unpacked.truncate(size_or_error(code)?);
    }
    Ok(unpacked)
}

#[test]
fn a_round_trip_runs_in_the_heap() {
    let heap = Heap::new().unwrap();
    assert_eq!(round_trip(&heap, &sample()), Ok(sample()));
    assert_empty(&heap);
}

#[test]
fn a_limit_becomes_the_memory_allocation_error() {
    let heap = limited(128 << 10);
    assert_eq!(
        round_trip(&heap, &sample()),
        Err(ZSTD_error_memory_allocation)
    );
    assert_empty(&heap);
}

#[test]
fn every_allocation_may_fail() {
    let (heap, text) = (Heap::new().unwrap(), sample());
    let job = || match round_trip(&heap, &text) {
        Err(ZSTD_error_memory_allocation) => false,
        outcome => outcome.unwrap() == text,
    };
    assert!(sweep(&heap, job) >= 3);
}
