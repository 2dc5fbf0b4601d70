//! C programs that link or preload `libtenure_malloc.so`.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

#[path = "../../../tests/c/driver.rs"]
mod driver;

use std::os::unix::process::ExitStatusExt;
use std::process::{self, Command};
use std::{env, fs};

use driver::{Link, cases, declared, exported, library, passes, program, run};

const LIBRARY: &str = "libtenure_malloc.so";

cases! {
    family, [Malloc], [
        every_function_follows_the_heap_stack,
        malloc_follows_arenas_and_signal_scopes,
        a_heap_may_live_in_a_block_of_another,
        copies_of_strings_follow_the_heap_stack,
        the_librarys_own_memory_stays_out_of_a_pushed_heap,
        zero_sizes_and_null_act_as_in_glibc,
        impossible_sizes_give_enomem_and_keep_the_block,
        alignments_are_met_or_refused,
        the_usable_size_may_be_used_and_is_kept_by_realloc,
        success_and_free_leave_errno_alone,
        malloc_trim_gives_memory_back,
        handlers_may_call_malloc,
        the_child_of_a_fork_allocates_while_the_parents_threads_were,
        exiting_threads_allocate_to_the_end_and_leave_nothing,
    ]
}

cases! {
    glibc, [Malloc], [
        a_threads_records,
        the_values_of_pthread_keys,
        the_loaders_records,
        locales_and_converters,
        converters_that_stay_open,
        a_streams_converter,
        the_unwinders_records,
        the_environment_and_the_time_zone,
        handlers_for_exit_and_fork,
        streams_and_their_buffers,
        standard_streams_that_were_replaced,
        a_heap_needs_no_standard_stream,
        an_entered_arena_does_not_keep_its_heap,
        a_full_heap_does_not_stop_glibc,
        a_buffer_that_glibc_grows_stays_in_the_callers_heap,
        a_heap_from_before_every_constructor,
    ]
}

cases! {
    tuning, [Malloc], [
        mallinfo_follows_the_blocks_of_every_heap,
        mallinfo_counts_an_arenas_pages_once,
        the_ints_of_mallinfo_do_not_wrap,
        malloc_stats_writes_to_the_stream_that_is_stderr_now,
        malloc_info_lists_the_heaps_as_xml,
        the_reports_are_no_cancellation_points,
        malloc_trim_says_that_it_returned_free_memory,
        malloc_trim_reaches_the_pushed_heap,
        a_low_trim_threshold_returns_memory_at_once,
        a_negative_trim_threshold_keeps_memory_until_malloc_trim,
        the_mmap_settings_choose_the_blocks_with_a_mapping_of_their_own,
        mallopt_refuses_what_it_cannot_do,
    ]
}

fn preloaded(case: &str, flags: &[&str]) -> Command {
    let mut command = program("unmodified", Link::Nothing, flags);
    command.env("LD_PRELOAD", library(LIBRARY)).arg(case);
    command
}

/// Whether an overrun and a double free are caught, and what a clean run prints.
fn checks_under(value: &str) -> ([bool; 2], String) {
    let run = |case| run(preloaded(case, &[]).env("TENURE_CHECKS", value));
    let caught = ["overrun", "double_free"].map(|case| {
        let outcome = run(case);
        let is_caught = outcome.status.signal() == Some(libc::SIGABRT);
        assert!(is_caught || outcome.status.success(), "{outcome:?}");
        assert_eq!(is_caught, outcome.stderr.contains("0x"), "{outcome:?}");
        is_caught
    });
    (caught, run("do_nothing").stderr)
}

#[test]
fn it_exports_the_headers_and_the_malloc_family() {
    let family = "aligned_alloc calloc cfree free free_aligned_sized free_sized mallinfo mallinfo2 \
                  malloc malloc_info malloc_stats malloc_trim malloc_usable_size mallopt memalign \
                  posix_memalign pvalloc realloc reallocarray strdup strndup valloc wcsdup";
    let mut expected = declared();
    expected.extend(family.split(' ').map(str::to_owned));
    assert_eq!(exported(LIBRARY), expected);
}

/// The kernel then gives no address for the loader, and the program holds copies of some of
/// glibc's symbols.
#[cfg(target_arch = "x86_64")]
#[test]
fn glibc_is_found_in_a_fixed_program_that_the_loader_starts() {
    let fixed = program("glibc", Link::Malloc, &["-fno-pie", "-no-pie"]);
    for case in ["the_loaders_records", "streams_and_their_buffers"] {
        let mut loader = Command::new("/lib64/ld-linux-x86-64.so.2");
        passes(loader.arg(fixed.get_program()).arg(case));
    }
}

/// Runs a case of `modules.c` in a directory that has what it loads.
fn passes_among_modules(case: &str) {
    let folder = env::temp_dir().join(format!("tenure-{case}-{}", process::id()));
    fs::create_dir_all(&folder).unwrap();
    for (file, kind) in [
        ("libnss_mock.so.2", "-UGCONV"),
        ("libnss3.so", "-UGCONV"),
        ("MOCK.so", "-DGCONV"),
    ] {
        let module = program("module", Link::Nothing, &["-shared", "-fPIC", kind]);
        fs::copy(module.get_program(), folder.join(file)).unwrap();
    }
    fs::write(
        folder.join("gconv-modules"),
        "module INTERNAL MOCK// MOCK 1\n",
    )
    .unwrap();
    // A locale in DIN 66003, whose converter allocates. `localedef` warns of all that it lacks.
    let charmap = "<code_set_name> DIN_66003\nCHARMAP\n<U0000>..<U007F> \\x00\nEND CHARMAP\n";
    fs::write(folder.join("charmap"), charmap).unwrap();
    fs::write(folder.join("source"), "LC_CTYPE\nEND LC_CTYPE\n").unwrap();
    let mut localedef = Command::new("localedef");
    localedef.args(["-c", "-f", "./charmap", "-i", "./source", "./din"]);
    let outcome = run(localedef.current_dir(&folder));
    assert!(folder.join("din/LC_CTYPE").exists(), "{outcome:?}");

    let mut command = program("modules", Link::Malloc, &[]);
    command.envs(["LD_LIBRARY_PATH", "GCONV_PATH", "LOCPATH"].map(|name| (name, &folder)));
    let outcome = run(command.current_dir(&folder).arg(case));
    fs::remove_dir_all(folder).unwrap();
    assert!(outcome.status.success(), "{outcome:?}");
}

#[test]
fn an_nss_modules_blocks_outlive_a_heap() {
    passes_among_modules("an_nss_module");
}

#[test]
fn a_gconv_modules_blocks_outlive_a_heap_wherever_it_is_installed() {
    passes_among_modules("a_gconv_module_in_any_directory");
}

#[test]
fn the_blocks_of_a_locales_converter_outlive_a_heap() {
    passes_among_modules("a_locales_converter");
}

#[test]
fn a_library_that_takes_a_modules_place_follows_the_stack() {
    passes_among_modules("other_libraries_follow_the_stack");
}

#[test]
fn a_program_with_its_own_malloc_gets_only_its_own_blocks() {
    let mut command = program("own_malloc", Link::Nothing, &[]);
    command.env("LD_PRELOAD", library(LIBRARY));
    passes(command.arg("what_glibc_builds_on_malloc_uses_the_programs"));
}

#[test]
fn the_checks_apply_from_the_first_malloc_however_they_are_typed() {
    let levels = [
        (["off", "OFF", " Off "], [false, false]),
        (["standard", "Standard\r", ""], [false, true]),
        (["full", "FULL", "\tFull\n"], [true, true]),
    ];
    for (values, caught) in levels {
        for value in values {
            assert_eq!(checks_under(value), (caught, String::new()), "{value:?}");
        }
    }
}

#[test]
fn unknown_checks_get_one_line_and_the_standard_ones() {
    let line = "tenure: unknown value \"fu ll\" in TENURE_CHECKS: \
                use off, standard or full. Going on with standard.\n";
    assert_eq!(checks_under("fu\nll"), ([false, true], line.to_owned()));
    let (_, message) = checks_under(&"x".repeat(5000));
    assert!(message.ends_with("Going on with standard.\n"), "{message}");
}

#[test]
fn the_whole_family_works_under_each_level_of_checks() {
    let cases = passes(&mut program("family", Link::Malloc, &[])).stdout;
    for checks in ["off", "full"] {
        for case in cases.lines() {
            passes(
                program("family", Link::Malloc, &[])
                    .env("TENURE_CHECKS", checks)
                    .arg(case),
            );
        }
    }
}

#[test]
fn the_report_is_printed_only_on_request() {
    let stderr = |value| passes(preloaded("do_nothing", &[]).env("TENURE_USAGE", value)).stderr;
    for value in ["1", " Yes "] {
        assert_eq!(
            stderr(value).matches("standard").count(),
            1,
            "{}",
            stderr(value)
        );
    }
    assert_eq!(stderr("0") + &stderr(""), "");
    assert!(stderr("2").contains("\"2\" in TENURE_USAGE: use 1 or 0"));
}

#[test]
fn the_report_arrives_after_the_program_closes_stderr() {
    let outcome = passes(preloaded("close_stderr", &[]).env("TENURE_USAGE", "1"));
    assert!(outcome.stderr.contains("standard"), "{outcome:?}");
}

#[test]
fn the_report_never_goes_into_another_file() {
    let mut command = preloaded("put_stdout_at_every_descriptor", &[]);
    assert_eq!(passes(command.env("TENURE_USAGE", "1")).stdout, "");
}

/// Bash takes an open close-on-exec descriptor for its own, and undoes an `exec` onto it.
#[test]
fn the_report_leaves_a_scripts_descriptors_alone() {
    let script =
        "for n in 10 99 100 200 256 999 1000; do eval \"exec $n>&1\"; echo -n x >&$n; done";
    let mut bash = Command::new("bash");
    bash.args(["-c", script]).env("TENURE_USAGE", "1");
    let outcome = passes(bash.env("LD_PRELOAD", library(LIBRARY)));
    assert_eq!(outcome.stdout, "xxxxxxx");
}

#[test]
fn a_heapdef_applies_from_the_first_malloc() {
    let heapdef = "-DHEAPDEF=0,0,0,0,0,0,HPLOC_ANY";
    let mut linked = program("unmodified", Link::Malloc, &[heapdef]);
    passes(linked.arg("expect_low_addresses"));
    passes(&mut preloaded(
        "expect_low_addresses",
        &[heapdef, "-rdynamic"],
    ));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_handler_may_interrupt_the_first_malloc() {
    let mut command = program("first_call", Link::Malloc, &["-Wl,-z,now"]);
    let outcome = passes(command.env_clear().arg("count_the_interruptions"));
    // The steps grow by a quarter each time, so these span over a thousand instructions.
    assert!(outcome.stdout.parse::<u32>().unwrap() > 20, "{outcome:?}");
}

#[test]
#[cfg(not(feature = "profile"))]
fn a_build_without_profiles_says_so() {
    let outcome = passes(preloaded("do_nothing", &[]).env("TENURE_PROFILE", "unused"));
    assert_eq!(
        outcome.stderr,
        "tenure: TENURE_PROFILE needs a library built with `--features profile`. Going on without a profile.\n"
    );
}
