//! Why a cell did not take a value.

use core::fmt;
use std::error::Error;

use crate::heap::AllocError;

/// A cell could not take a value, and keeps the one that it had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreError {
    /// `finalize` has closed the object to new borrows.
    Closed,
    /// There was no memory for the cell's record of the value.
    Alloc(AllocError),
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed => f.write_str("cannot store an object that is closed"),
            Self::Alloc(error) => write!(f, "cannot store the object: {error}"),
        }
    }
}

impl Error for StoreError {}

/// `compare_exchange` left the cell as it was. Holds the new value, `P`.
#[non_exhaustive]
pub enum ExchangeError<P> {
    /// The cell did not hold the expected value.
    Changed(P),
    /// The new value cannot be stored.
    Refused(P, StoreError),
}

impl<P> ExchangeError<P> {
    /// The value that was not stored.
    pub fn into_inner(self) -> P {
        let (Self::Changed(new) | Self::Refused(new, _)) = self;
        new
    }

    /// Explains a failure in which `None` means that the cell had changed.
    pub(super) fn new(new: P, refusal: Option<StoreError>) -> Self {
        match refusal {
            Some(error) => Self::Refused(new, error),
            None => Self::Changed(new),
        }
    }
}

impl<P> fmt::Debug for ExchangeError<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed(_) => f.write_str("Changed(..)"),
            Self::Refused(_, error) => write!(f, "Refused(.., {error:?})"),
        }
    }
}

impl<P> fmt::Display for ExchangeError<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed(_) => f.write_str("the cell does not hold the expected value"),
            Self::Refused(_, error) => error.fmt(f),
        }
    }
}

impl<P> Error for ExchangeError<P> {}
