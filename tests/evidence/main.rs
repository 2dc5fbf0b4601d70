//! The checks behind docs/evidence.md that need more than a plain test: a checker,
//! a failing system, or a long run. Each test has a process of its own.

#![cfg(target_os = "linux")]

#[path = "../support/mod.rs"]
mod support;

#[cfg(any(tenure_asan, feature = "valgrind"))]
mod checkers;
