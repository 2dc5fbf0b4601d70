//! Finding text files, and reading them into a heap.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::str;

use tenure::{ByteArray, Heap, Unique};

use crate::Result;

const LARGEST_FILE: u64 = 16 << 20;

/// Lists regular files, except those that are hidden or in a `target` directory.
pub fn list(dir: &Path, paths: &mut Vec<PathBuf>) -> Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let (name, path, kind) = (entry.file_name(), entry.path(), entry.file_type()?);
        if name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if kind.is_file() {
            paths.push(path);
        } else if kind.is_dir() && name != "target" {
            list(&path, paths).unwrap_or_else(|error| eprintln!("skipping {path:?}: {error}"));
        }
    }
    Ok(())
}

/// A file's path and contents, or `None` if it is not UTF-8 text.
pub fn read_text(path: &Path, read_size: usize, heap: &Heap) -> Result<Option<[ByteArray; 2]>> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    if size > LARGEST_FILE {
        return Err(format!("it is larger than {} MiB", LARGEST_FILE >> 20).into());
    }
    let mut body = Unique::filled_in(0, size as usize, heap)?;
    for part in body.chunks_mut(read_size) {
        file.read_exact(part)?;
    }
    let path = Unique::from_slice_in(path.as_os_str().as_encoded_bytes(), heap)?;
    let is_text = !body.contains(&0) && str::from_utf8(&body).is_ok();
    Ok(is_text.then(|| [path.share(), body.share()]))
}
