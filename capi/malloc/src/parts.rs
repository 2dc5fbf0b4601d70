//! Recognizes the shared objects that are part of glibc, or that it loads for itself.
//!
//! They come and go, so nothing is remembered. Nothing here locks or allocates.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr;

/// How the names of their files begin. gconv modules may have any name.
const NAMES: [&[u8]; 10] = [
    b"libanl.so",
    b"libdl.so",
    b"libgcc_s.so",
    b"libm.so",
    b"libnsl.so",
    b"libnss_",
    b"libpthread.so",
    b"libresolv.so",
    b"librt.so",
    b"libthread_db.so",
];

const DT_NULL: usize = 0;
const DT_GNU_HASH: usize = 0x6fff_fef5;

/// The public start of `struct link_map` in `<link.h>`.
#[repr(C)]
struct LinkMap {
    /// What the loader added to the addresses in the file.
    bias: usize,
    path: *const c_char,
    /// Pairs of a tag and a value, up to `DT_NULL`.
    dynamic: *const [usize; 2],
}

/// `struct dl_find_object` in `<dlfcn.h>`, with room for every architecture's.
#[repr(C)]
struct Found {
    flags: u64,
    mapping: [usize; 2],
    object: *const LinkMap,
    rest: [u64; 12],
}

// `_dl_find_object` came with glibc 2.35. Stable Rust cannot declare a weak symbol.
core::arch::global_asm!(
    ".weak _dl_find_object",
    ".pushsection .data.rel.ro.tenure_find_object,\"aw\",@progbits",
    ".p2align 3",
    ".globl __tenure_find_object",
    ".hidden __tenure_find_object",
    "__tenure_find_object:",
    ".quad _dl_find_object",
    ".popsection",
);

unsafe extern "C" {
    static __tenure_find_object: Option<unsafe extern "C" fn(*const c_void, *mut Found) -> c_int>;
}

/// Whether the code at `address` is in such an object. Before glibc 2.35, the answer is no.
///
/// # Safety
///
/// The code stays loaded during the call.
pub(crate) unsafe fn hold(address: usize) -> bool {
    let mut found = MaybeUninit::<Found>::uninit();
    // SAFETY: the word is relocated before any call. The function only compares the address,
    // and on success names the object's record, which lasts as long as its code.
    unsafe {
        let Some(find) = __tenure_find_object else {
            return false;
        };
        if find(ptr::without_provenance(address), found.as_mut_ptr()) != 0 {
            return false;
        }
        let (object, [start, end]) = ((*found.as_ptr()).object, (*found.as_ptr()).mapping);
        has_known_name(CStr::from_ptr((*object).path)) || is_gconv_module(&*object, start..end)
    }
}

pub(crate) fn has_known_name(path: &CStr) -> bool {
    let file = path.to_bytes().rsplit(|&byte| byte == b'/').next();
    file.is_some_and(|file| NAMES.iter().any(|name| file.starts_with(name)))
}

/// Whether the object exports `gconv`, the function that glibc looks for in a converter.
///
/// Only hashes are compared. A false match would merely send a library's blocks to the standard heap.
///
/// # Safety
///
/// The record is the loader's, of an object that is loaded at `mapping`.
unsafe fn is_gconv_module(object: &LinkMap, mapping: Range<usize>) -> bool {
    let step = |hash: u32, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte.into());
    let hash = b"gconv".iter().fold(5381, step);
    // SAFETY: these are the reads by which the loader looks a symbol up.
    unsafe {
        let Some(table) = hash_table(object, mapping) else {
            return false;
        };
        let [bucket_count, first_symbol, filter_words, _] = table.cast::<[u32; 4]>().read();
        let Some(bucket) = hash.checked_rem(bucket_count) else {
            return false;
        };
        let buckets = table
            .add(4)
            .byte_add(filter_words as usize * size_of::<usize>());
        let symbol = buckets.add(bucket as usize).read();
        if symbol == 0 {
            return false;
        }
        // The bucket's hashes are adjacent, and the lowest bit marks the last.
        let mut entry = buckets.add(bucket_count as usize + (symbol - first_symbol) as usize);
        while *entry | 1 != hash | 1 && *entry & 1 == 0 {
            entry = entry.add(1);
        }
        *entry | 1 == hash | 1
    }
}

/// The object's GNU hash table of symbols.
///
/// # Safety
///
/// As for [`is_gconv_module`].
unsafe fn hash_table(object: &LinkMap, mapping: Range<usize>) -> Option<*const u32> {
    // SAFETY: the search ends at `DT_NULL`.
    let entries = (0..).map(|index| unsafe { object.dynamic.add(index).read() });
    let [_, address] = entries
        .take_while(|&[tag, _]| tag != DT_NULL)
        .find(|&[tag, _]| tag == DT_GNU_HASH)?;
    // The loader adds the bias in place, unless the section is read-only.
    [address, address.wrapping_add(object.bias)]
        .into_iter()
        .find(|address| mapping.contains(address))
        .map(|address| object.dynamic.with_addr(address).cast())
}
