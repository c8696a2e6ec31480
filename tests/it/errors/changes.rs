//! Errors of the `changes` module and those below it.
