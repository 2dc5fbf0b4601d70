//! Compiles the C programs in `programs/` against this build's libraries, and runs them.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{env, fs, thread};

use wait_timeout::ChildExt;

const PATIENCE: Duration = Duration::from_secs(180);

/// How a program gets tenure.
#[derive(Clone, Copy, Debug)]
pub enum Link {
    Static,
    Shared,
    Malloc,
    /// It is not linked: the test preloads or opens a library.
    Nothing,
}

/// One of the libraries that Cargo built beside the test binary.
pub fn library(file: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(file)
}

fn package() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn capi() -> &'static Path {
    let has_headers = |folder: &&Path| folder.join("include/multheap.h").exists();
    package().ancestors().find(has_headers).unwrap()
}

/// The C compiler, with every warning an error.
pub fn compiler() -> Command {
    let mut command = Command::new(env::var_os("CC").unwrap_or_else(|| "cc".into()));
    command.args(["-Wall", "-Wextra", "-Werror", "-I"]);
    command.arg(capi().join("include"));
    command
}

/// A command for `programs/{name}.c`, which is compiled once for each set of arguments.
pub fn program(name: &str, link: Link, flags: &[&str]) -> Command {
    static BUILT: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let key = format!("{name}-{link:?}{}", flags.concat());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let path = built
        .entry(key)
        .or_insert_with_key(|key| compile(name, link, flags, key));
    let mut command = Command::new(path);
    command
        .env_remove("TENURE_CHECKS")
        .env_remove("TENURE_PROFILE")
        .env_remove("TENURE_PROFILE_INTERVAL")
        .env_remove("TENURE_USAGE");
    command
}

fn compile(name: &str, link: Link, flags: &[&str], key: &str) -> PathBuf {
    // A runner may give each test a process of its own, so a program is renamed into place.
    let profile = library("").parent().unwrap().to_owned();
    let folder = profile.join("c-tests").join(env!("CARGO_PKG_NAME"));
    fs::create_dir_all(&folder).unwrap();
    let unfinished = folder.join(format!("{key}.{}", std::process::id()));
    let mut command = compiler();
    command.args(["-std=gnu11", "-fno-builtin", "-pthread", "-I"]);
    command.arg(capi().join("tests/c/programs")).args(flags);
    command.arg(package().join(format!("tests/c/programs/{name}.c")));
    command.args(match link {
        Link::Static => Some(library("libtenure_capi.a")),
        Link::Shared => Some(library("libtenure_capi.so")),
        Link::Malloc => Some(library("libtenure_malloc.so")),
        Link::Nothing => None,
    });
    passes(command.args(["-ldl", "-o"]).arg(&unfinished));
    let path = folder.join(key);
    fs::rename(unfinished, &path).unwrap();
    path
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs `command`, and fails if it hangs.
pub fn run(command: &mut Command) -> Outcome {
    fn collect(mut pipe: impl Read + Send + 'static) -> thread::JoinHandle<String> {
        thread::spawn(move || {
            let mut bytes = Vec::new();
            pipe.read_to_end(&mut bytes).unwrap();
            String::from_utf8_lossy(&bytes).into_owned()
        })
    }
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command
        .spawn()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = collect(child.stdout.take().unwrap());
    let stderr = collect(child.stderr.take().unwrap());
    let Some(status) = child.wait_timeout(PATIENCE).unwrap() else {
        child.kill().unwrap();
        child.wait().unwrap();
        panic!("{command:?} hung");
    };
    let (stdout, stderr) = (stdout.join().unwrap(), stderr.join().unwrap());
    Outcome {
        status,
        stdout,
        stderr,
    }
}

/// Runs `command`, and fails if it does.
pub fn passes(command: &mut Command) -> Outcome {
    let outcome = run(command);
    let Outcome { status, stderr, .. } = &outcome;
    assert!(
        status.success(),
        "{command:?} ended with {status}:\n{stderr}"
    );
    outcome
}

/// Makes a module of tests, one for each case of a program, and one that none is left out.
macro_rules! cases {
    ($program:ident, $links:expr, [$($case:ident,)*]) => {
        mod $program {
            use $crate::driver::{Link::*, passes, program};

            $(#[test]
            fn $case() {
                for link in $links {
                    passes(program(stringify!($program), link, &[]).arg(stringify!($case)));
                }
            })*

            #[test]
            fn has_no_other_case() {
                let listed = passes(&mut program(stringify!($program), $links[0], &[])).stdout;
                assert_eq!(listed, concat!($(stringify!($case), "\n"),*));
            }
        }
    };
}
pub(crate) use cases;

/// The symbols that a shared library defines.
pub fn exported(file: &str) -> BTreeSet<String> {
    let listing = passes(
        Command::new("nm")
            .args(["-D", "-P", "--defined-only"])
            .arg(library(file)),
    );
    let names = listing
        .stdout
        .lines()
        .filter_map(|line| line.split(' ').next());
    names.map(str::to_owned).collect()
}

/// The functions that the headers declare.
pub fn declared() -> BTreeSet<String> {
    let text = passes(
        compiler()
            .args(["-E", "-P"])
            .arg(capi().join("include/tenure.h")),
    )
    .stdout;
    let is_boundary = |c: char| !c.is_alphanumeric() && c != '_';
    text.split('(')
        .filter_map(|before| before.rsplit(is_boundary).next())
        .filter(|name| name.starts_with("hp") || name.starts_with("tenure_"))
        .map(str::to_owned)
        .collect()
}
