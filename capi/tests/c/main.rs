//! C programs, linked against the static and the shared library.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

mod driver;

use std::os::unix::process::ExitStatusExt;

use driver::{Link, cases, compiler, declared, exported, library, passes, program, run};

const BOTH: [Link; 2] = [Link::Static, Link::Shared];

cases! {
    heaps, [Static, Shared], [
        hpattr_sets_the_defaults,
        attributes_read_back,
        bad_attributes_are_refused_by_name,
        names_are_unique_text,
        the_report_leaves_out_nousage_heaps,
        locations_give_real_addresses,
        a_fixed_heap_stays_in_its_area_and_gives_it_back,
        an_area_serves_one_heap_at_a_time,
        a_heap_outlives_those_built_in_its_blocks,
        a_heap_with_an_overflow_outgrows_its_area,
        the_defaults_serve_any_size,
        the_default_initial_serves_mixed_sizes_without_overflow,
        zeroed_memory_grows_zeroed_on_another_thread,
        zeroed_memory_is_zero_when_reused,
        only_a_retaining_heap_keeps_its_memory,
        odd_sizes_are_handled,
        hprealloc_moves_a_block_only_to_a_named_heap,
        a_limit_fails_a_call_and_keeps_the_block,
        the_default_heap_follows_the_stack,
        a_stale_token_is_an_error,
        a_pushed_heap_cannot_be_destroyed,
        a_heap_is_busy_until_the_thread_that_pushed_it_exits,
        another_thread_may_only_free_in_an_unshared_heap,
        a_push_and_a_destroy_never_both_win,
        handlers_may_push_and_allocate,
        malloc_is_not_replaced,
    ]
}

cases! {
    handles, [Static, Shared], [
        the_last_release_runs_the_finalizers_newest_first,
        finalizing_closes_the_handle_and_happens_once,
        a_loan_holds_the_finalizers_off,
        stale_handles_and_null_arguments_are_errors,
        the_last_release_makes_a_token_stale_during_another_call,
        of_racing_releases_one_wins_for_each_owner,
        a_failed_create_finalizes_the_value,
        a_heap_with_a_live_handle_cannot_be_destroyed,
        a_long_chain_of_handles_unwinds_without_recursion,
        threads_never_borrow_a_finalized_value,
        a_signal_scope_defers_finalizers,
        a_signal_scope_prefers_a_sigok_heap,
        handlers_may_use_handles_in_a_scope,
    ]
}

cases! {
    arenas, [Static, Shared], [
        a_reset_reuses_the_pages,
        the_limit_of_its_heap_bounds_an_arena,
        a_block_of_the_default_heap_outlives_its_arena,
        finalize_all_reaches_the_handles_made_inside,
        an_entered_arena_is_busy_until_its_thread_leaves_or_exits,
        a_live_token_never_looks_stale,
        a_stale_arena_is_an_error,
    ]
}

cases! {
    cancellation, [Static, Shared], [
        every_finalizer_runs_to_its_end,
        the_report_is_written,
        the_first_named_heap_is_created,
        the_first_call_warns_of_a_bad_variable,
        the_process_exits_after_its_report,
        a_thread_that_disabled_cancellation_keeps_it_so,
    ]
}

#[test]
fn the_headers_declare_exactly_what_is_exported() {
    assert_eq!(exported("libtenure_capi.so"), declared());
}

#[test]
fn each_header_is_strict_c_by_itself() {
    for header in ["multheap.h", "tenure.h"] {
        let mut command = compiler();
        command.args([
            "-std=c99",
            "-pedantic",
            "-Wstrict-prototypes",
            "-fsyntax-only",
        ]);
        passes(command.args(["-include", header, "-x", "c", "/dev/null"]));
    }
}

fn standard_heap_with(flags: &[&str], expected: &str) {
    for link in BOTH {
        let outcome = passes(&mut program("heapdef", link, flags));
        assert_eq!(outcome.stdout, expected, "{link:?}");
    }
}

#[test]
fn a_program_links_without_a_heapdef() {
    standard_heap_with(&[], "0 above 2G");
}

#[test]
fn a_heapdef_places_blocks_made_before_main() {
    standard_heap_with(&["-DHEAPDEF=0,0,0,0,0,0,HPLOC_64"], "3 above 2G");
    let flags = ["-DHEAPDEF=0,0,0,0,0,0,HPLOC_BELOW", "-fvisibility=hidden"];
    standard_heap_with(&flags, "1 below 16M");
}

#[test]
fn a_heapdef_may_have_an_area() {
    standard_heap_with(&["-DHEAPDEF=0,0,area,sizeof(area),0,0,0"], "0 area");
}

#[test]
fn a_bad_heapdef_aborts_with_the_cause() {
    let outcome = run(&mut program(
        "heapdef",
        Link::Shared,
        &["-DHEAPDEF=0,0,0,0,0,0,9"],
    ));
    assert_eq!(outcome.status.signal(), Some(libc::SIGABRT));
    assert!(
        outcome.stderr.starts_with("tenure: _heapdef: amode"),
        "{outcome:?}"
    );
}

#[test]
fn a_double_free_aborts_unless_the_heap_is_noabend() {
    let outcome = run(&mut program("double_free", Link::Shared, &["-DFLAGS=0"]));
    assert_eq!(outcome.status.signal(), Some(libc::SIGABRT));
    assert!(outcome.stderr.contains("careless"), "{outcome:?}");
    let mut unchecked = program("double_free", Link::Shared, &["-DFLAGS=HPATTR_NOABEND"]);
    passes(unchecked.env("TENURE_CHECKS", "full"));
}

#[test]
fn a_pending_cancellation_does_not_stop_an_abort() {
    let flags = ["-DFLAGS=0", "-DCANCELLED"];
    let outcome = run(&mut program("double_free", Link::Shared, &flags));
    assert_eq!(outcome.status.signal(), Some(libc::SIGABRT));
    assert!(outcome.stderr.contains("careless"), "{outcome:?}");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:?}");
}

#[test]
fn both_libraries_report_at_exit_on_request() {
    for link in BOTH {
        let outcome = passes(program("heapdef", link, &[]).env("TENURE_USAGE", "1"));
        assert!(outcome.stderr.contains("standard"), "{link:?}: {outcome:?}");
    }
}

#[test]
fn a_thread_with_a_heap_pushed_exits_after_dlclose() {
    let mut command = program("unload", Link::Nothing, &[]);
    command.env("LIBRARY", library("libtenure_capi.so"));
    passes(command.arg("a_thread_exits_after_dlclose"));
}

#[test]
fn a_library_that_gets_a_late_pthread_key_is_as_safe() {
    for case in [
        "a_handler_on_a_prepared_thread_never_reaches_malloc",
        "an_exit_pops_what_the_thread_left",
    ] {
        let mut command = program("late_key", Link::Nothing, &[]);
        command.env("LIBRARY", library("libtenure_capi.so"));
        passes(command.arg(case));
    }
}
